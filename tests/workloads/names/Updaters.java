import java.util.concurrent.atomic.AtomicLongFieldUpdater;
import java.util.function.Supplier;

/**
 * One compiled helper counts in two fields. It counts in Warm.loads while no collection runs, and then in Busy.orders
 * while collections run all the time. Each field is counted by a thread that has its name. `Updaters MILLISECONDS`
 */
public class Updaters {
  static class Warm { volatile long loads; }
  static class Busy { volatile long orders; }

  static Object garbage;

  static <T> void count(AtomicLongFieldUpdater<T> field, T object) {
    for (int i = 0; i < 200; i++) field.incrementAndGet(object);
  }

  static <T> void run(String name, AtomicLongFieldUpdater<T> field, Supplier<T> object, int garbageBytes, long ms)
      throws InterruptedException {
    Thread thread = new Thread(() -> {
      for (long end = System.currentTimeMillis() + ms; System.currentTimeMillis() < end;) {
        count(field, object.get());
        if (garbageBytes > 0) garbage = new byte[garbageBytes];
      }
    }, name);
    thread.start();
    thread.join();
  }

  public static void main(String[] args) throws InterruptedException {
    var loads = AtomicLongFieldUpdater.newUpdater(Warm.class, "loads");
    var orders = AtomicLongFieldUpdater.newUpdater(Busy.class, "orders");
    Warm warm = new Warm();
    // The compiler sees every path now, so that it keeps the same code later.
    for (int i = 0; i < 20; i++) {
      run("loads", loads, () -> warm, 1, 5);
      run("orders", orders, Busy::new, 512, 5);
      run("loads", loads, () -> warm, 0, 5);
    }
    run("loads", loads, () -> warm, 0, 1500);
    System.err.println("ready");
    run("orders", orders, Busy::new, 512, Long.parseLong(args[0]));
  }
}
