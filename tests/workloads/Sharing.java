import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.atomic.AtomicLongArray;
import java.util.function.IntConsumer;

/** The accuracy suite in Java: `Sharing SCENARIO MILLISECONDS|ROUNDSx [padded]`. Tasks run in a pool. */
public class Sharing {
    static final int TASKS = 8, BATCH = 20_000;

    /** Large, so that no neighbouring object shares its line. The middle fields of each three share one. */
    static class Meters {
        long a0, a1, a2, a3, a4, a5, a6, a7;
        volatile long received, sent, failed;
        long b0, b1, b2, b3, b4, b5, b6, b7, b8, b9, b10, b11, b12, b13, b14, b15;
        volatile long sentApart, failedApart;
        long c0, c1, c2, c3, c4, c5, c6, c7;
    }

    static IntConsumer step(String scenario, boolean isPadded) {
        AtomicLongArray cells = new AtomicLongArray(TASKS * 16 + 32);
        Meters meters = new Meters();
        int stride = isPadded ? 16 : 1;
        switch (scenario) {
            case "fields":
                return task -> {
                    if (task % 2 == 0) meters.sent++;
                    else if (isPadded) meters.sentApart++;
                    else { meters.received++; meters.failed++; }
                    if (task % 2 != 0 && isPadded) meters.failedApart++;
                };
            case "cells":
                return task -> cells.getAndIncrement(16 + task * stride);
            case "one_counter":
                return task -> cells.getAndIncrement(16);
            case "one_lock":
                // Far from the object's header, which those who wait for the lock read.
                return task -> { synchronized (meters) { meters.b8++; } };
            default:
                throw new IllegalArgumentException(scenario);
        }
    }

    public static void main(String[] arguments) throws Exception {
        IntConsumer step = step(arguments[0], arguments.length > 2);
        int tasks = arguments[0].equals("fields") ? 2 : TASKS;
        ExecutorService pool = Executors.newFixedThreadPool(Math.max(2, Runtime.getRuntime().availableProcessors()));
        AtomicLong batches = new AtomicLong();
        long lastBatch = arguments[1].endsWith("x") ? Long.parseLong(arguments[1].replace("x", "")) : -1;
        CountDownLatch running = new CountDownLatch(tasks);
        for (int number = 0; number < tasks; number++) {
            int task = number;
            pool.execute(new Runnable() {
                long done;

                public void run() {
                    for (int round = 0; round < BATCH; round++) step.accept(task);
                    batches.incrementAndGet();
                    if (++done == lastBatch) running.countDown();
                    else pool.execute(this);
                }
            });
        }
        if (lastBatch >= 0) running.await();
        else Thread.sleep(Long.parseLong(arguments[1]));
        System.out.printf("fact operations %x%n", batches.get());
        Runtime.getRuntime().halt(0);
    }
}
