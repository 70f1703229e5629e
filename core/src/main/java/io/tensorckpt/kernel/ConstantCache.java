package io.tensorckpt.kernel;

import java.lang.ref.SoftReference;
import java.util.Iterator;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/**
 * A thread-safe LRU cache with a limit in bytes. Threads that request the same key share one
 * computation. Values are softly referenced, so the collector may also evict them.
 */
final class ConstantCache {
  static final ConstantCache SHARED = new ConstantCache(Runtime.getRuntime().maxMemory() / 4);

  /** The estimated size of an entry and its key, which bounds the number of empty values. */
  static final long ENTRY_BYTES = 1 << 10;

  private static final class Entry {
    final long byteCount;
    volatile SoftReference<@Nullable Object> value = new SoftReference<>(null);

    Entry(long byteCount) {
      this.byteCount = byteCount;
    }
  }

  private final long maxBytes;
  private final Map<Object, Entry> entries = new LinkedHashMap<>(16, 0.75f, true);
  private long totalBytes;

  ConstantCache(long maxBytes) {
    this.maxBytes = maxBytes;
  }

  long getMaxBytes() {
    return maxBytes;
  }

  /** Returns the value of {@code key}, which takes {@code byteCount} bytes. */
  Object getOrCompute(Object key, long byteCount, Supplier<?> computation) {
    Entry entry = getOrAddEntry(key, byteCount + ENTRY_BYTES);
    synchronized (entry) {
      Object value = entry.value.get();
      if (value == null) {
        value = computation.get();
        entry.value = new SoftReference<>(value);
      }
      return value;
    }
  }

  synchronized @Nullable Object find(Object key) {
    Entry entry = entries.get(key);
    return entry == null ? null : entry.value.get();
  }

  /** The newest entry is kept even if it exceeds the limit alone. */
  private synchronized Entry getOrAddEntry(Object key, long byteCount) {
    Entry entry = entries.get(key);
    if (entry == null) {
      totalBytes += byteCount;
      Iterator<Entry> lruOrder = entries.values().iterator();
      while (totalBytes > maxBytes && lruOrder.hasNext()) {
        totalBytes -= lruOrder.next().byteCount;
        lruOrder.remove();
      }
      entry = new Entry(byteCount);
      entries.put(key, entry);
    }
    return entry;
  }
}
