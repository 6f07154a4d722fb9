/** Keeps so many MiB live while it replaces them piece by piece: Churn LIVE_MIB ROUNDS [thread|linger]. */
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
        String manner = arguments.length > 2 ? arguments[2] : "";
        if (manner.equals("thread")) {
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
        } else if (manner.equals("linger")) {
            // JVMs that were started together are then sure to run, and to be full, at the same time.
            Thread.sleep(1000);
            work.run();
            Thread.sleep(1000);
        } else {
            work.run();
        }
        System.out.println("heap " + (Runtime.getRuntime().maxMemory() >> 20));
    }
}
