package io.tensorckpt.io;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.hadoop.fs.BlockLocation;
import org.apache.hadoop.fs.LocatedFileStatus;

/** Counts the bytes of the accepted ranges that each host stores, for task placement. */
public final class LocalityCounter implements RangeSink {
  private static final int MAX_HOSTS = 3;

  private final Map<String, Long> bytesByHost = new HashMap<>();

  @Override
  public void accept(FileRange range) {
    if (range.file().isLocal() || !(range.file().status() instanceof LocatedFileStatus status)) {
      return;
    }
    try {
      for (BlockLocation block : status.getBlockLocations()) {
        long end = Math.min(range.end(), block.getOffset() + block.getLength());
        long overlap = end - Math.max(range.offset(), block.getOffset());
        if (overlap > 0) {
          for (String host : block.getHosts()) {
            bytesByHost.merge(host, overlap, Long::sum);
          }
        }
      }
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  /** Returns the top hosts by byte count. Omits localhost, which object stores always report. */
  public List<String> getPreferredHosts() {
    return bytesByHost.entrySet().stream()
        .filter(host -> !host.getKey().equals("localhost"))
        .sorted(Map.Entry.<String, Long>comparingByValue().reversed())
        .limit(MAX_HOSTS)
        .map(Map.Entry::getKey)
        .toList();
  }
}
