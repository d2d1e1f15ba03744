// A small heap whose addresses hold one class after another. Thread tK only ever uses the field fK of class TK, through
// code that all threads share, so a sample's thread says which name is right. `java Reuse SEED`
import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.util.Random;
import java.util.concurrent.atomic.AtomicLongFieldUpdater;

public class Reuse {
  static class T0 { volatile long f0, f1, f2, f3, f4, f5; }
  static class T1 { volatile long f0, f1, f2, f3, f4, f5; }
  static class T2 { volatile long f0, f1, f2, f3, f4, f5; }
  static class T3 { volatile long f0, f1, f2, f3, f4, f5; }
  static class T4 { volatile long f0, f1, f2, f3, f4, f5; }
  static class T5 { volatile long f0, f1, f2, f3, f4, f5; }

  static Object kept;

  static <T> void add(AtomicLongFieldUpdater<T> field, T object) {
    for (int i = 0; i < 20000; i++) field.incrementAndGet(object);
  }

  static <T> void work(Class<T> type, String name, Random random) throws Exception {
    AtomicLongFieldUpdater<T> field = AtomicLongFieldUpdater.newUpdater(type, name);
    VarHandle handle = MethodHandles.lookup().findVarHandle(type, name, long.class);
    for (long end = System.currentTimeMillis() + 150_000; System.currentTimeMillis() < end;) {
      T object = type.getDeclaredConstructor().newInstance();
      // Its header is plain, hashed or locked. The numbers after it can look like a header.
      long[] noise = new long[random.nextInt(400)];
      for (int i = 0; i < noise.length; i++) noise[i] = random.nextLong() >>> 30 + random.nextInt(34);
      switch (random.nextInt(4)) {
        case 0: add(field, object); break;
        case 1: noise = new long[] {object.hashCode()}; add(field, object); break;
        case 2: synchronized (object) { add(field, object); } break;
        default: for (int i = 0; i < 20000; i++) handle.getAndAdd(object, 1L);
      }
      kept = noise;
      if (random.nextInt(3000) == 0) System.gc();
    }
  }

  public static void main(String[] arguments) {
    Class<?>[] types = {T0.class, T1.class, T2.class, T3.class, T4.class, T5.class};
    for (int k = 0; k < types.length; k++) {
      Class<?> type = types[k];
      String field = "f" + k;
      Random random = new Random(Long.parseLong(arguments[0]) * 10 + k);
      new Thread(() -> {
        try {
          work(type, field, random);
        } catch (Exception failure) {
          throw new IllegalStateException(failure);
        }
      }, "t" + k).start();
    }
  }
}
