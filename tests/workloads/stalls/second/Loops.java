// Times one of five Java loops, at full size or as a twin that runs the same code on data in cache.
import java.util.ArrayList;
import java.util.Arrays;
import java.util.LinkedList;
import java.util.List;
import java.util.PriorityQueue;
import java.util.SplittableRandom;
import java.util.function.Function;
import java.util.function.IntSupplier;

public class Loops {
    // A loop's supplier does a short batch of work and returns the number of steps that it took.
    record Loop(String name, int kib, String limit, Function<Boolean, IntSupplier> make) {}

    static final SplittableRandom random = new SplittableRandom(1);
    static long sink;

    static int below(int limit) {
        return (int) (Integer.toUnsignedLong(random.nextInt()) * limit >>> 32);
    }

    record Loan(double principal, double rate, double payment) {}

    // Works out what is owed after ten years on random loans from a list; the twin's list is shorter.
    static IntSupplier loanBalances(boolean full) {
        List<Loan> loans = new ArrayList<>();
        while (loans.size() < (full ? 1 << 21 : 1 << 9))
            loans.add(new Loan(random.nextDouble(1e5, 2e5), random.nextDouble(1.001, 1.005), 500));
        return () -> {
            double total = 0;
            for (int i = 0; i < 200; i++) {
                Loan loan = loans.get(below(loans.size()));
                double owed = loan.principal;
                for (int month = 0; month < 120; month++) owed = owed * loan.rate - loan.payment;
                total += owed;
            }
            sink += (long) total;
            return 200;
        };
    }

    // Reads a random early entry of one of many linked lists of 32 numbers; the twin has only a few lists.
    static IntSupplier linkedLists(boolean full) {
        List<LinkedList<Long>> lists = new ArrayList<>();
        while (lists.size() < (full ? 5120 : 16)) lists.add(new LinkedList<>());
        for (int i = 0; i < 32; i++)
            for (LinkedList<Long> list : lists) list.add(random.nextLong());
        return () -> {
            long sum = 0;
            for (int i = 0; i < 1000; i++) sum += lists.get(below(lists.size())).get(below(16));
            sink += sum;
            return 1000;
        };
    }

    static final class Task implements Comparable<Task> {
        long due = Math.min(below(1 << 20), below(1 << 20));

        public int compareTo(Task other) {
            return Long.compare(due, other.due);
        }
    }

    // Postpones the first task in one of many priority queues of 255 tasks; the twin has only a few queues.
    static IntSupplier taskQueues(boolean full) {
        List<PriorityQueue<Task>> queues = new ArrayList<>();
        while (queues.size() < (full ? 512 : 4)) {
            PriorityQueue<Task> queue = new PriorityQueue<>(255);
            while (queue.size() < 255) queue.add(new Task());
            queues.add(queue);
        }
        return () -> {
            for (int i = 0; i < 500; i++) {
                PriorityQueue<Task> queue = queues.get(below(queues.size()));
                Task task = queue.poll();
                task.due += below(1 << 20);
                queue.add(task);
            }
            return 500;
        };
    }

    // Multiplies a row and a column of tiles of two large matrices; the twin's matrices are a single tile.
    static IntSupplier blockProduct(boolean full) {
        final int side = 48, tiles = full ? 32 : 1;
        float[][] left = new float[tiles * tiles][side * side], right = new float[tiles * tiles][side * side];
        for (float[] tile : left) Arrays.fill(tile, 0.5f);
        for (float[] tile : right) Arrays.fill(tile, 0.25f);
        float[] product = new float[side * side];
        int[] done = {0};
        return () -> {
            int at = done[0]++, inner = at % tiles, column = at / tiles % tiles;
            float[] a = left[at / tiles / tiles % tiles * tiles + inner], b = right[inner * tiles + column];
            for (int i = 0; i < side; i++)
                for (int j = 0; j < side; j++) {
                    float sum = 0;
                    for (int k = 0; k < side; k++) sum += a[i * side + k] * b[k * side + j];
                    product[i * side + j] += sum;
                }
            return side * side;
        };
    }

    // Sorts fresh random numbers in one of four arrays by two counting passes; the twin has just one array.
    static IntSupplier radixSort(boolean full) {
        int[][] arrays = new int[full ? 4 : 1][2048];
        int[] spare = new int[2048], starts = new int[257];
        return () -> {
            int[] values = arrays[below(arrays.length)];
            for (int i = 0; i < values.length; i++) values[i] = random.nextInt() & 0xffff;
            countingPass(values, spare, starts, 0);
            countingPass(spare, values, starts, 8);
            sink += values[0];
            return values.length;
        };
    }

    static void countingPass(int[] from, int[] to, int[] starts, int shift) {
        Arrays.fill(starts, 0);
        for (int value : from) starts[(value >> shift & 255) + 1]++;
        for (int digit = 0; digit < 256; digit++) starts[digit + 1] += starts[digit];
        for (int value : from) to[starts[value >> shift & 255]++] = value;
    }

    static final List<Loop> LOOPS = List.of(
        new Loop("loan-balances", 90112, "latency", Loops::loanBalances),
        new Loop("linked-lists", 7860, "latency", Loops::linkedLists),
        new Loop("task-queues", 3584, "latency", Loops::taskQueues),
        new Loop("block-product", 18432, "latency", Loops::blockProduct),
        new Loop("radix-sort", 41, "latency", Loops::radixSort));

    static double secondsAStep(IntSupplier batch, double seconds) {
        long start = System.nanoTime(), steps = 0;
        double elapsed;
        do {
            for (int i = 0; i < 32; i++) steps += batch.getAsInt();
            elapsed = (System.nanoTime() - start) * 1e-9;
        } while (elapsed < seconds);
        return elapsed / steps;
    }

    public static void main(String[] args) {
        for (Loop loop : LOOPS) {
            if (args.length == 0) System.out.println(loop.name + " " + loop.kib + " " + loop.limit);
            if (args.length != 3 || !args[0].equals(loop.name) || !args[1].matches("full|twin")) continue;
            double seconds = Double.parseDouble(args[2]);
            IntSupplier batch = loop.make.apply(args[1].equals("full"));
            System.gc();
            for (int i = 0; i < 10; i++) secondsAStep(batch, 0.08);
            System.out.println("fact ready 0");
            System.out.flush();
            long picoseconds = Math.round(secondsAStep(batch, seconds) * 1e12);
            System.out.println("fact picoseconds ".concat(Long.toHexString(picoseconds)));
            System.out.flush();
            Runtime.getRuntime().halt(0);
        }
        if (args.length == 0) return;
        System.err.println("usage: Loops [NAME full|twin SECONDS]");
        System.exit(2);
    }
}
