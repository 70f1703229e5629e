package io.tensorckpt.write;

import io.tensorckpt.io.Threads;
import java.io.IOException;
import java.nio.channels.FileChannel;
import java.util.concurrent.Future;
import java.util.concurrent.FutureTask;
import org.jspecify.annotations.Nullable;

/** Syncs a large file while it is being written, so that little is left for the final sync. */
final class BackgroundSync {
  private static final long INTERVAL_BYTES = 64 << 20;

  private final FileChannel channel;
  private long unsyncedBytes;
  private @Nullable Future<Boolean> running;

  BackgroundSync(FileChannel channel) {
    this.channel = channel;
  }

  /** Starts a sync if enough bytes have been written since the previous one, and that has ended. */
  synchronized void recordWrite(long byteCount) throws IOException {
    unsyncedBytes += byteCount;
    if (unsyncedBytes < INTERVAL_BYTES || (running != null && !running.isDone())) {
      return;
    }
    awaitCompletion();
    unsyncedBytes = 0;
    FutureTask<Boolean> sync =
        new FutureTask<>(() -> {
          channel.force(false);
          return true;
        });
    running = sync;
    Thread thread = new Thread(sync, "tensorckpt-sync");
    thread.setDaemon(true);
    thread.start();
  }

  /** Waits for the last sync and throws its failure, which the kernel reports only once. */
  synchronized void awaitCompletion() throws IOException {
    if (running != null) {
      Threads.await(running);
    }
  }
}
