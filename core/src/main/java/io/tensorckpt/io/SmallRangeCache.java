package io.tensorckpt.io;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.Collections;
import java.util.Iterator;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.NavigableMap;
import java.util.TreeMap;
import org.apache.hadoop.fs.EtagSource;

/**
 * The latest small ranges that a query fetched. Discovery reads the head of a file several times,
 * and a digest reads it again, which for a small file would multiply the download. Thread-safe.
 */
final class SmallRangeCache {
  private static final int MAX_RANGE_BYTES = 256 << 10;
  private static final int MAX_TOTAL_BYTES = 8 << 20;

  /** Accounts for the keys, so that many tiny ranges stay within the limit. */
  private static final int ENTRY_OVERHEAD_BYTES = 1 << 10;

  /** In the order of their first fetch. */
  private final Map<StoredFile, NavigableMap<Long, byte[]>> rangesByFile = new LinkedHashMap<>();

  private long totalBytes;

  /** Fills the start of {@code destination}, and fetches only what follows a cached prefix. */
  void fetchRange(FileRange range, byte[] destination, BlockFetch.Fetcher fetcher)
      throws IOException {
    if (!isVersionedByContent(range.file())) {
      fetcher.fetchRange(range, destination);
      return;
    }
    int length = (int) range.length();
    ByteBuffer prefix = findPrefix(range);
    int cachedBytes = prefix.remaining();
    if (cachedBytes < length) {
      fetcher.fetchRange(
          new FileRange(range.file(), range.offset() + cachedBytes, length - cachedBytes),
          destination);
    }
    if (cachedBytes > 0) {
      System.arraycopy(destination, 0, destination, cachedBytes, length - cachedBytes);
      prefix.get(destination, 0, cachedBytes);
    }
    if (cachedBytes < length && length <= MAX_RANGE_BYTES) {
      putRange(range, Arrays.copyOf(destination, length));
    }
  }

  /** A file that has only a timestamp may change without a new version. */
  private static boolean isVersionedByContent(StoredFile file) {
    return !file.version().isEmpty()
        && (file.status() instanceof HubFileStatus || file.status() instanceof EtagSource);
  }

  private synchronized ByteBuffer findPrefix(FileRange range) {
    Map.Entry<Long, byte[]> floor =
        rangesByFile
            .getOrDefault(range.file(), Collections.emptyNavigableMap())
            .floorEntry(range.offset());
    if (floor == null || range.offset() - floor.getKey() >= floor.getValue().length) {
      return ByteBuffer.allocate(0);
    }
    int start = (int) (range.offset() - floor.getKey());
    return ByteBuffer.wrap(
        floor.getValue(), start, (int) Math.min(range.length(), floor.getValue().length - start));
  }

  private synchronized void putRange(FileRange range, byte[] bytes) {
    byte[] replaced =
        rangesByFile
            .computeIfAbsent(range.file(), file -> new TreeMap<>())
            .put(range.offset(), bytes);
    totalBytes += getCost(bytes) - (replaced == null ? 0 : getCost(replaced));
    Iterator<NavigableMap<Long, byte[]>> oldestFirst = rangesByFile.values().iterator();
    while (totalBytes > MAX_TOTAL_BYTES) {
      totalBytes -= oldestFirst.next().values().stream().mapToLong(SmallRangeCache::getCost).sum();
      oldestFirst.remove();
    }
  }

  private static long getCost(byte[] bytes) {
    return (long) bytes.length + ENTRY_OVERHEAD_BYTES;
  }
}
