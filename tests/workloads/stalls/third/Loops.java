// Times one of five Java loops, at full size or as a twin that runs the same code on data kept in cache.
import java.util.Arrays;
import java.util.List;
import java.util.SplittableRandom;
import java.util.function.Function;
import java.util.function.IntSupplier;

public class Loops {
    // A loop's maker returns a batch, which does a little work and returns the number of steps that it took.
    record Loop(String name, int kib, String limit, Function<Boolean, IntSupplier> make) {}

    static final SplittableRandom random = new SplittableRandom(1);
    static long sink;

    static int below(int limit) { return (int) ((random.nextLong() >>> 32) * limit >>> 32); }

    record Product(long price, long weight, long stock) {}
    record Line(Product product, int quantity) {}

    // Totals a random invoice of four lines that refer to products; the twin has fewer invoices and products.
    static IntSupplier invoiceTotals(boolean full) {
        Product[] products = new Product[full ? 1 << 18 : 128];
        Arrays.setAll(products, i -> new Product(below(9999), below(99), below(99)));
        Line[][] invoices = new Line[products.length][4];
        for (Line[] lines : invoices)
            Arrays.setAll(lines, i -> new Line(products[below(products.length)], 1 + below(9)));
        return () -> {
            long total = 0;
            for (int n = 0; n < 500; n++)
                for (Line line : invoices[below(invoices.length)])
                    total += line.quantity * line.product.price;
            sink += total;
            return 500;
        };
    }

    // Generates text from a Markov table whose context is a hash of the output; the twin has fewer contexts.
    static IntSupplier markovText(boolean full) {
        byte[] letters = new byte[full ? 3 << 20 : 24 << 10];
        random.nextBytes(letters);
        char[] text = new char[1000];
        return () -> {
            int contexts = letters.length / 16, hash = random.nextInt();
            for (int i = 0; i < text.length; i++) {
                int context = (int) ((hash & 0xffffffffL) * contexts >>> 32);
                text[i] = (char) ('a' + (letters[16 * context + below(16)] & 31));
                hash = (hash + text[i]) * 0x9e3779b1;
            }
            sink += text[0];
            return text.length;
        };
    }

    // Prices a random option of a book on a binomial tree of 24 levels; the twin's book has fewer options.
    static IntSupplier optionPrices(boolean full) {
        double[][] book = new double[full ? 2 << 20 : 256][];
        Arrays.setAll(book, i -> new double[] {90 + below(20), 90 + below(20), 1.01 + below(9) * 0.001, 0});
        double[] values = new double[25];
        return () -> {
            for (int n = 0; n < 100; n++) {
                double[] option = book[below(book.length)];
                double spot = option[0], strike = option[1], rise = option[2], odds = 1 / (1 + rise);
                for (int i = 0; i <= 24; i++, spot *= rise) values[i] = Math.max(spot - strike, 0);
                for (int level = 24; level > 0; level--)
                    for (int i = 0; i < level; i++) values[i] = odds * values[i + 1] + (1 - odds) * values[i];
                option[3] = values[0];
            }
            return 100;
        };
    }

    // Runs a 32-tap filter over a recording, block by block; the twin's recording is one block.
    static IntSupplier audioFilter(boolean full) {
        float[][] blocks = new float[full ? 8192 : 1][2048];
        for (float[] block : blocks) for (int i = 0; i < block.length; i++) block[i] = below(65536);
        float[] taps = new float[32], filtered = new float[2048 - 32];
        Arrays.fill(taps, 1f / 32);
        int[] at = {0};
        return () -> {
            float[] block = blocks[at[0]++ % blocks.length];
            for (int i = 0; i < filtered.length; i++) {
                float sum = 0;
                for (int tap = 0; tap < taps.length; tap++) sum += taps[tap] * block[i + tap];
                filtered[i] = sum;
            }
            sink += (long) filtered[0];
            return filtered.length;
        };
    }

    // Counts the ways to pay each amount with fresh random coins in one of two tables; the twin has one.
    static IntSupplier coinChange(boolean full) {
        int[][] tables = new int[full ? 2 : 1][4096];
        return () -> {
            int[] ways = tables[below(tables.length)];
            Arrays.fill(ways, 0);
            ways[0] = 1;
            for (int n = 0; n < 16; n++)
                for (int coin = 20 + below(200), sum = coin; sum < ways.length; sum++)
                    ways[sum] += ways[sum - coin];
            sink += ways[ways.length - 1];
            return 16;
        };
    }

    static final List<Loop> LOOPS = List.of(
        new Loop("invoice-totals", 45056, "latency", Loops::invoiceTotals),
        new Loop("markov-text", 3072, "latency", Loops::markovText),
        new Loop("option-prices", 106496, "latency", Loops::optionPrices),
        new Loop("audio-filter", 65536, "latency", Loops::audioFilter),
        new Loop("coin-change", 32, "latency", Loops::coinChange));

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
