package io.tensorckpt.scan;

import io.tensorckpt.tensor.Tensor;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;

/** Limits the memory of the large {@code data} cells that this JVM's tasks hold at one time. */
public final class MemoryLimiter implements AutoCloseable {
  /** Heap bytes per cell byte. Spark copies a cell into a row buffer of twice its size. */
  private static final double MEMORY_FACTOR = 3.5;

  private static final int PERMIT_COUNT = 64;
  private static final long HEAP_BYTES = Runtime.getRuntime().maxMemory();
  private static final Semaphore PERMITS = new Semaphore(PERMIT_COUNT, true);

  /** Without a timeout, a task that interleaves two scans would deadlock. */
  private static final int ACQUIRE_TIMEOUT_SECONDS = 30;

  public static final long MAX_CELL_BYTES =
      Math.min(Tensor.MAX_BYTES, (long) ((double) HEAP_BYTES / MEMORY_FACTOR));

  private int heldPermits;

  /** Releases the previous cell's permits, and waits for those of a cell of {@code bytes}. */
  void acquire(long bytes) {
    close();
    int permits =
        bytes > MAX_CELL_BYTES
            ? 0
            : (int) (MEMORY_FACTOR * PERMIT_COUNT * (double) bytes / (double) HEAP_BYTES);
    try {
      heldPermits =
          permits > 0 && PERMITS.tryAcquire(permits, ACQUIRE_TIMEOUT_SECONDS, TimeUnit.SECONDS)
              ? permits
              : 0;
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    }
  }

  @Override
  public void close() {
    PERMITS.release(heldPermits);
    heldPermits = 0;
  }
}
