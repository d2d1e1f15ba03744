import java.net.URL;
import java.net.URLClassLoader;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.function.Consumer;

/**
 * Loads class after class and unloads all but the first and the last, so that new code lands where old code was. BumpN
 * uses only word N % 16 of line N of a file. Arguments: the file, the folder of those classes, and their number.
 */
public class Rewrites {
    @SuppressWarnings("unchecked")
    static Consumer<ByteBuffer> load(Path folder, int number) throws Exception {
        URLClassLoader loader = new URLClassLoader(new URL[] {folder.toUri().toURL()});
        return (Consumer<ByteBuffer>) loader.loadClass("Bump" + number).getConstructor().newInstance();
    }

    public static void main(String[] arguments) throws Exception {
        System.out.printf("fact pid %x%n", ProcessHandle.current().pid());
        ByteBuffer words = FileChannel
            .open(Path.of(arguments[0]), StandardOpenOption.CREATE, StandardOpenOption.READ, StandardOpenOption.WRITE)
            .map(FileChannel.MapMode.READ_WRITE, 0, 4096);
        for (int number = 0; number < Integer.parseInt(arguments[2]); number++) {
            latest = null;
            System.gc();
            latest = load(Path.of(arguments[1]), number);
            first = number == 0 ? latest : first;
            for (long end = System.nanoTime() + 200_000_000; System.nanoTime() < end; ) {
                latest.accept(words);
            }
            // Code that is never called is flushed.
            first.accept(words);
        }
        // Code that replaces other code and gets no sample itself is noticed within a second or so.
        Thread.sleep(1500);
    }

    static Consumer<ByteBuffer> first, latest;
}
