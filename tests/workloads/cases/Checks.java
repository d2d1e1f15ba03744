/** Two threads test one class against one interface each. `Checks MILLISECONDS [apart]`; with `apart`, each has a class of its own. */
public class Checks {
  interface Readable {}
  interface Closeable {}
  static class Stream implements Readable, Closeable {}
  static class Buffer implements Readable, Closeable {}

  static volatile boolean stop;

  static boolean isReadable(Object object) { return object instanceof Readable; }
  static boolean isCloseable(Object object) { return object instanceof Closeable; }

  static void test(Object[] subjects, boolean forReading) {
    long passed = 0;
    for (int at = 0; !stop; at++)
      passed += (forReading ? isReadable(subjects[at & 7]) : isCloseable(subjects[at & 7])) ? 1 : 0;
    System.out.printf("fact operations %x%n", passed);
  }

  public static void main(String[] args) throws Exception {
    // With several classes seen, the compiler must make the general test.
    for (int i = 0; i < 30000; i++)
      for (Object object : new Object[] {new Stream(), new Buffer(), "", i}) stop = isReadable(object) != isCloseable(object);
    for (boolean forReading : new boolean[] {true, false}) {
      Object[] subjects = new Object[8];
      java.util.Arrays.fill(subjects, forReading || args.length < 2 ? new Stream() : new Buffer());
      new Thread(() -> test(subjects, forReading)).start();
    }
    Thread.sleep(Integer.parseInt(args[0]));
    stop = true;
  }
}
