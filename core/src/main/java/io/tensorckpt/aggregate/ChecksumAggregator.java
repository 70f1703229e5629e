package io.tensorckpt.aggregate;

import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.RangeSink;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.IOException;
import java.io.UncheckedIOException;

/** Reads bytes and discards them, so that the read verifies their checksum. */
public final class ChecksumAggregator extends Aggregator<Boolean> {
  private static final long serialVersionUID = 1;
  private final ByteSource bytes;

  public ChecksumAggregator(ByteSource bytes) {
    super(bytes.length());
    this.bytes = bytes;
  }

  @Override
  Boolean aggregate(ReadSession session, long from, long count) {
    try {
      bytes.slice(from, count).readAndDiscard(session);
      return true;
    } catch (IOException | UncheckedIOException | InvalidDataException e) {
      throw FileReadException.of(bytes.getFirstFilePath(), e);
    }
  }

  @Override
  void collectRanges(long from, long count, RangeSink sink) {
    bytes.collectFileRanges(from, count, sink);
  }

  @Override
  public Boolean merge(Boolean first, Boolean second) {
    return true;
  }

  @Override
  public boolean isSplittable() {
    return true;
  }
}
