package io.tensorckpt.io;

import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;

/**
 * Chooses the size of requests. Each costs CPU time, so a store with fast connections gets a few
 * large ones. A slow store gets many at a time, to hide its latency and its limit per connection.
 * Thread-safe.
 */
final class BlockSizer {
  /** The maximum number of blocks in a window. */
  static final int MAX_BLOCKS = Threads.MAX_CONCURRENT_REQUESTS;

  private static final int MIN_CONNECTIONS = 4;

  /**
   * The throughput that a window's connections must add up to: more than a core's share of a NIC.
   */
  private static final double TARGET_BYTES_PER_SECOND = 1e9;

  /** A request of this duration is not worth splitting. */
  private static final double MIN_REQUEST_SECONDS = 0.05;

  /** With this limit, an estimate soon decays after a few unusually fast requests. */
  private static final double MAX_BYTES_PER_SECOND = 2 * TARGET_BYTES_PER_SECOND / MIN_CONNECTIONS;

  /** The total duration of slower requests that halves an estimate. */
  private static final double HALF_LIFE_SECONDS = 20;

  private static final int MAX_STORES = 256;

  /**
   * @param blockBytes a power of two, so that a buffer fits later blocks
   * @param windowBytes the bytes in flight that are enough to reach the target throughput
   */
  record Sizes(long blockBytes, long windowBytes) {}

  private final long minBytes;

  /**
   * The recent maximum throughput of one request, by store. A mean would measure the contention
   * between concurrent requests, and not what a connection can deliver.
   */
  private final Map<String, Double> bytesPerSecondByStore = new ConcurrentHashMap<>();

  /**
   * @param minBytes a power of two. Blocks have up to 4 times this size, or 16 on a fast store
   */
  BlockSizer(long minBytes) {
    this.minBytes = minBytes;
  }

  long getMinBytes() {
    return minBytes;
  }

  void recordRequest(FileRange range, long elapsedNanos) {
    // The duration of a short request shows only the latency.
    if (range.length() >= minBytes) {
      if (bytesPerSecondByStore.size() > MAX_STORES) {
        bytesPerSecondByStore.clear();
      }
      double seconds = elapsedNanos / 1e9;
      double decay = Math.pow(0.5, seconds / HALF_LIFE_SECONDS);
      bytesPerSecondByStore.merge(
          getStore(range.file()),
          Math.min(range.length() / seconds, MAX_BYTES_PER_SECOND),
          (estimate, sample) -> Math.max(estimate * decay, sample));
    }
  }

  /**
   * Returns the sizes for the next block of {@code file}.
   *
   * @param rangeBytes the length of the longest recent range. Blocks keep their size within it
   * @param pendingBytes the queued bytes that are not requested yet
   * @param shareBytes the window's share of the memory limit
   */
  Sizes chooseSizes(StoredFile file, long rangeBytes, long pendingBytes, long shareBytes) {
    double bytesPerSecond = bytesPerSecondByStore.getOrDefault(getStore(file), 0.0);
    double connectionCount = Math.max(MIN_CONNECTIONS, TARGET_BYTES_PER_SECOND / bytesPerSecond);
    if (connectionCount > MAX_BLOCKS / 4.0) {
      long maxBytes = 4 * minBytes;
      long queuedBytes = Math.min(rangeBytes / 2, pendingBytes);
      long bytes = Math.min(Math.min(queuedBytes, 2 * shareBytes) / MAX_BLOCKS, maxBytes);
      return new Sizes(roundBlockBytes((double) bytes), MAX_BLOCKS * maxBytes);
    }
    long maxBytes = 16 * minBytes;
    double bytes = Math.max(rangeBytes / connectionCount, bytesPerSecond * MIN_REQUEST_SECONDS);
    return new Sizes(
        roundBlockBytes(Math.min(Math.min(bytes, shareBytes / connectionCount), (double) maxBytes)),
        (long) Math.ceil(connectionCount) * maxBytes);
  }

  private long roundBlockBytes(double bytes) {
    return Math.max(minBytes, Long.highestOneBit((long) (bytes * Math.sqrt(2))));
  }

  /** Returns the scheme and authority of the file's path. */
  private static String getStore(StoredFile file) {
    String path = file.path();
    int authority = path.indexOf("://");
    int end = path.indexOf('/', authority < 0 ? 0 : authority + "://".length());
    return end < 0 ? path : path.substring(0, end);
  }
}
