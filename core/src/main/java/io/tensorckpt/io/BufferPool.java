package io.tensorckpt.io;

import java.lang.ref.WeakReference;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.Iterator;
import org.jspecify.annotations.Nullable;

/**
 * Lends the arrays that remote reads fill, and counts their bytes. Thread-safe.
 *
 * <p>Idle arrays take only the part of the limit that is not leased. They are weakly referenced, so
 * the garbage collector reclaims them when it needs their memory.
 */
final class BufferPool {
  /** Shorter arrays cost little beside their request, and would displace the long ones. */
  private static final int MIN_POOLED_BYTES = 128 << 10;

  /** Bounds the search for the best fit. */
  private static final int MAX_IDLE_COUNT = 1024;

  /** The exclusive use of an array. It is not thread-safe. */
  final class Lease {
    final int capacity;
    private byte @Nullable [] array;
    private boolean isReleased;

    private Lease(int capacity, byte @Nullable [] array) {
      this.capacity = capacity;
      this.array = array;
    }

    /** Returns the array, which may hold earlier data. A new one is allocated on the first call. */
    byte[] getArray() {
      if (isReleased) {
        throw new IllegalStateException("the buffer was released");
      } else if (array == null) {
        array = new byte[capacity];
      }
      return array;
    }

    /**
     * Ends the lease. Later calls have no effect.
     *
     * @param isReusable false if another thread could still access the array
     */
    void release(boolean isReusable) {
      if (!isReleased) {
        isReleased = true;
        recycle(capacity, isReusable ? array : null);
        array = null;
      }
    }
  }

  /** Stores the length, since {@code get} would keep the array alive during concurrent marking. */
  private static final class IdleArray extends WeakReference<byte[]> {
    final int length;

    IdleArray(byte[] array) {
      super(array);
      this.length = array.length;
    }
  }

  private final long limitBytes;

  /** Most recently released first. */
  private final Deque<IdleArray> idleArrays = new ArrayDeque<>();

  private long idleBytes;
  private volatile long leasedBytes;

  BufferPool(long limitBytes) {
    this.limitBytes = limitBytes;
  }

  long getLimitBytes() {
    return limitBytes;
  }

  /**
   * Returns the limit minus the leased bytes. It is negative if callers have exceeded the limit.
   */
  long getAvailableBytes() {
    return limitBytes - leasedBytes;
  }

  /**
   * Leases the shortest idle array of {@code length} to {@code maxCapacity} bytes, or else a new
   * one of {@code length} bytes. The caller enforces the limit.
   */
  synchronized Lease acquire(int length, long maxCapacity) {
    IdleArray bestFit = null;
    for (Iterator<IdleArray> iterator = idleArrays.iterator(); iterator.hasNext(); ) {
      IdleArray idle = iterator.next();
      if (idle.refersTo(null)) {
        iterator.remove();
        idleBytes -= idle.length;
      } else if (idle.length >= length
          && idle.length <= (bestFit == null ? maxCapacity : bestFit.length - 1)) {
        bestFit = idle;
      }
    }
    byte[] array = null;
    if (bestFit != null) {
      idleArrays.remove(bestFit);
      idleBytes -= bestFit.length;
      array = bestFit.get();
    }
    Lease lease = new Lease(array == null ? length : array.length, array);
    leasedBytes += lease.capacity;
    trimIdleArrays();
    return lease;
  }

  private synchronized void recycle(int capacity, byte @Nullable [] array) {
    leasedBytes -= capacity;
    if (array != null && capacity >= MIN_POOLED_BYTES) {
      idleArrays.addFirst(new IdleArray(array));
      idleBytes += capacity;
      trimIdleArrays();
    }
  }

  private void trimIdleArrays() {
    while (idleArrays.size() > MAX_IDLE_COUNT || idleBytes > Math.max(0, getAvailableBytes())) {
      idleBytes -= idleArrays.removeLast().length;
    }
  }
}
