package io.tensorckpt.source;

import io.tensorckpt.io.FileRange;
import io.tensorckpt.io.RangeSink;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.function.BiConsumer;

/**
 * Finds zip entries that several tensors or chunks cover together, but none covers alone. Different
 * tasks may read those tensors, so such an entry needs a separate read to verify its CRC.
 */
public final class PartiallyReadZipEntries {
  private static final class Coverage {
    long bytes;
    boolean isCoveredByOneTensor;
  }

  private final Map<ByteSource, Coverage> coverageByEntry = new LinkedHashMap<>();

  /** Returns a sink for the ranges of each tensor or chunk. */
  public RangeSink createSink() {
    return createEntrySink((entry, count) -> {
      Coverage coverage = coverageByEntry.computeIfAbsent(entry, key -> new Coverage());
      coverage.bytes += count;
      coverage.isCoveredByOneTensor |=
          count >= entry.length() - ChecksummedSource.MAX_HEADER_BYTES
              && count > entry.length() / 2;
    });
  }

  /**
   * Returns a sink that ignores file ranges, and passes each entry and byte count to {@code
   * action}.
   */
  public static RangeSink createEntrySink(BiConsumer<ByteSource, Long> action) {
    return new RangeSink() {
      @Override
      public void accept(FileRange range) {}

      @Override
      public void acceptArchiveEntry(Object entry, long count) {
        action.accept((ByteSource) entry, count);
      }
    };
  }

  /** Returns the entries. Padding between tensors is never read, so over half counts as covered. */
  public List<ByteSource> findEntries() {
    return coverageByEntry.entrySet().stream()
        .filter(candidate ->
            !candidate.getValue().isCoveredByOneTensor
                && candidate.getValue().bytes > candidate.getKey().length() / 2)
        .map(Map.Entry::getKey)
        .toList();
  }
}
