package io.tensorckpt.io;

import java.io.IOException;
import java.io.InterruptedIOException;
import java.nio.ByteBuffer;
import java.util.concurrent.Executor;
import java.util.concurrent.FutureTask;
import java.util.concurrent.Semaphore;

/**
 * One request into a pooled buffer. The buffer is reused only after the request has returned
 * normally and the block has been discarded, so that neither a writer nor a reader remains.
 */
final class BlockFetch {
  /** Limits concurrent requests: each window has its own threads, but connections are shared. */
  private static final Semaphore REQUEST_PERMITS =
      new Semaphore(Math.max(64, 8 * Threads.CORE_COUNT), true);

  interface Fetcher {
    /** Fills the first {@code range.length()} bytes of {@code destination}, or throws. */
    void fetchRange(FileRange range, byte[] destination) throws IOException;
  }

  final FileRange range;
  private final BufferPool.Lease buffer;
  private final FutureTask<Boolean> task;
  private boolean isFetching;
  private boolean isDiscarded;
  private boolean isReadToEnd;

  BlockFetch(FileRange range, BufferPool.Lease buffer, Fetcher fetcher) {
    this.range = range;
    this.buffer = buffer;
    this.task = new FutureTask<>(() -> fetch(fetcher));
  }

  void start(Executor executor) {
    try {
      executor.execute(task);
    } catch (RuntimeException | Error e) {
      discard();
      throw e;
    }
  }

  int getCapacity() {
    return buffer.capacity;
  }

  boolean isReadToEnd() {
    return isReadToEnd;
  }

  /**
   * Waits for the request, and copies from file offset {@code position} until {@code destination}
   * is full or the block ends.
   */
  void copyTo(long position, ByteBuffer destination) throws IOException {
    Threads.await(task);
    int from = (int) (position - range.offset());
    int count = (int) Math.min(destination.remaining(), range.end() - position);
    // Spark may close a task's reader while another thread still reads from it.
    synchronized (this) {
      if (isDiscarded) {
        throw new InterruptedIOException("cancelled");
      }
      destination.put(buffer.getArray(), from, count);
    }
    isReadToEnd |= from + count == range.length();
  }

  /**
   * Skips the request if it has not started. A running one is not interrupted: that can break a
   * client that other tasks share, and requests are short.
   */
  synchronized void discard() {
    isDiscarded = true;
    if (!isFetching) {
      buffer.release(true);
    }
  }

  private boolean fetch(Fetcher fetcher) throws IOException {
    REQUEST_PERMITS.acquireUninterruptibly();
    boolean isComplete = false;
    try {
      if (tryBeginFetch()) {
        fetcher.fetchRange(range, buffer.getArray());
        isComplete = true;
      }
      return isComplete;
    } finally {
      REQUEST_PERMITS.release();
      endFetch(isComplete);
    }
  }

  private synchronized boolean tryBeginFetch() {
    isFetching = !isDiscarded;
    return isFetching;
  }

  private synchronized void endFetch(boolean isComplete) {
    isFetching = false;
    if (isDiscarded || !isComplete) {
      // After a failure or a timeout, a client's own thread may still write to the array.
      buffer.release(isComplete);
    }
  }
}
