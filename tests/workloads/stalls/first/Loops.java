// Times one of four Java loops, at full size or as a twin that runs the same code on data in cache.
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.SplittableRandom;
import java.util.TreeMap;
import java.util.function.Function;
import java.util.function.IntSupplier;

public class Loops {
    // A loop's supplier does a short batch of work and returns the number of steps that it took.
    record Loop(String name, int kib, String limit, Function<Boolean, IntSupplier> make) {}

    static final SplittableRandom random = new SplittableRandom(1);
    static long sink;

    // The keys are boxed beforehand, so that the timed loops allocate nothing.
    static Integer[] boxedKeys(int count) {
        Integer[] keys = new Integer[count];
        for (int i = 0; i < count; i++) keys[i] = 1000 + i;
        return keys;
    }

    // Looks up random keys in a hash table; the twin's table has fewer keys at the same load factor.
    static IntSupplier hashMap(boolean full) {
        Integer[] keys = boxedKeys(full ? 1 << 20 : 1 << 9);
        HashMap<Integer, Integer> map = new HashMap<>();
        for (Integer key : keys) map.put(key, key + 1);
        return () -> {
            long sum = 0;
            for (int i = 0; i < 1000; i++) sum += map.get(keys[random.nextInt() & (keys.length - 1)]);
            sink += sum;
            return 1000;
        };
    }

    // Looks up random keys in many ordered maps of 512 entries; the twin has just one such map.
    static IntSupplier treeMaps(boolean full) {
        Integer[] keys = boxedKeys(512);
        List<TreeMap<Integer, Integer>> maps = new ArrayList<>();
        while (maps.size() < (full ? 400 : 1)) {
            TreeMap<Integer, Integer> map = new TreeMap<>();
            while (map.size() < keys.length) map.put(keys[random.nextInt(keys.length)], 1);
            maps.add(map);
        }
        return () -> {
            long sum = 0;
            for (int i = 0; i < 1000; i++) {
                int which = (int) (Integer.toUnsignedLong(random.nextInt()) * maps.size() >>> 32);
                sum += maps.get(which).get(keys[random.nextInt() & 511]);
            }
            sink += sum;
            return 1000;
        };
    }

    // Feeds random symbols to a state machine whose table fits in L2; the twin has fewer states.
    static IntSupplier stateMachine(boolean full) {
        int states = full ? 6144 : 256;
        int[] next = random.ints(states * 16, 0, states).toArray();
        return () -> {
            int state = 0;
            for (int i = 0; i < 5000; i++) state = next[state * 16 + (random.nextInt() & 15)];
            sink += state;
            return 5000;
        };
    }

    // Fills a knapsack table one random item at a time, from row to row; the twin's rows are half as long.
    static IntSupplier knapsack(boolean full) {
        int capacity = full ? 4000 : 2000;
        int[][] rows = new int[2][capacity];
        return () -> {
            Arrays.fill(rows[0], 0);
            for (int item = 0; item < 16; item++) {
                int[] before = rows[item & 1], after = rows[~item & 1];
                int weight = 1 + random.nextInt(16), value = random.nextInt(1000);
                System.arraycopy(before, 0, after, 0, weight);
                for (int room = weight; room < capacity; room++)
                    after[room] = Math.max(before[room], before[room - weight] + value);
            }
            sink += rows[0][capacity - 1];
            return 16 * capacity;
        };
    }

    static final List<Loop> LOOPS = List.of(
        new Loop("hash-map", 77824, "latency", Loops::hashMap),
        new Loop("tree-maps", 8000, "latency", Loops::treeMaps),
        new Loop("state-machine", 384, "latency", Loops::stateMachine),
        new Loop("knapsack", 32, "latency", Loops::knapsack));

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
