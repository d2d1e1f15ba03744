/** Two threads at one kind of Java data. `Shapes SCENARIO MILLISECONDS` */
public class Shapes {
  interface Readable {}
  interface Closeable {}
  static class Stream implements Readable, Closeable {}
  static class Buffer implements Readable, Closeable {}
  static class Base { volatile long inherited; }
  static class Derived extends Base { volatile int own; }

  static volatile boolean stop;
  static volatile long total;
  static volatile Object subject = new Buffer();
  static Object garbage;

  static void statics() { while (!stop) total++; }

  static void array(long[] cells) {
    for (int at = 1; !stop; at = at * 1664525 + 1013904223) cells[at >>> 10] += at;
  }

  /** The object moves with each collection, and others take its place. */
  static void moving() {
    while (!stop) {
      Derived derived = new Derived();
      garbage = derived;
      for (int i = 0; i < 2000000; i++) { derived.inherited++; derived.own++; }
      for (int i = 0; i < 1000; i++) garbage = new byte[1000];
    }
  }

  static boolean isReadable(Object object) { return object instanceof Readable; }
  static boolean isCloseable(Object object) { return object instanceof Closeable; }

  static void interfaces() {
    int count = 0;
    while (!stop) count += (isReadable(subject) ? 1 : 0) + (isCloseable(subject) ? 1 : 0);
    total = count;
  }

  public static void main(String[] args) throws Exception {
    // With several classes seen, the compiler must make the general test.
    for (int i = 0; i < 30000; i++)
      for (Object object : new Object[] {new Stream(), new Buffer(), "", i}) total += isReadable(object) == isCloseable(object) ? 1 : 0;
    subject = new Stream();
    long[] cells = new long[args[0].equals("array") ? 1 << 22 : 0];
    Runnable work = java.util.Map.<String, Runnable>of(
        "statics", Shapes::statics, "array", () -> array(cells), "moving", Shapes::moving, "interfaces", Shapes::interfaces)
        .get(args[0]);
    for (int i = 0; i < 2; i++) new Thread(work).start();
    Thread.sleep(Integer.parseInt(args[1]));
    stop = true;
  }
}
