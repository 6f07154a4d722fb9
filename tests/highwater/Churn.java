/** Keeps so many MiB live while it replaces them piece by piece: Churn LIVE_MIB ROUNDS [thread]. */
public class Churn {
    static byte[][] live;

    static void churn(int mebibytes, int rounds) {
        live = new byte[mebibytes * 16][];
        for (int piece = 0; piece < live.length * rounds; piece++) {
            live[piece % live.length] = new byte[1 << 16];
        }
    }

    public static void main(String[] arguments) throws InterruptedException {
        Runnable work = () -> churn(Integer.parseInt(arguments[0]), Integer.parseInt(arguments[1]));
        if (arguments.length > 2) {
            // Left to itself, a JVM exits with status 0 when another thread than the first runs out of heap.
            Thread other = new Thread(() -> {
                try {
                    work.run();
                } finally {
                    // On a heap that stays full, the first thread may run out too.
                    live = null;
                }
            });
            other.start();
            other.join();
        } else {
            work.run();
        }
        System.out.println("heap " + (Runtime.getRuntime().maxMemory() >> 20));
    }
}
