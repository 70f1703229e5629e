package io.tensorckpt.source.converted;

import io.tensorckpt.io.RangeSink;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.source.ByteSource;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.List;

/**
 * A source of fixed-size units, each computed from the unit at the same index in another source.
 */
public interface RecodedSource extends ByteSource {
  ByteSource source();

  int unitBytes();

  default int sourceUnitBytes() {
    return unitBytes();
  }

  /**
   * Fills the little-endian buffer {@code units} from index 0 with whole units, starting at unit
   * {@code first}. The buffer's position is unspecified afterward.
   */
  void readUnits(ReadSession session, long first, ByteBuffer units) throws IOException;

  @Override
  default long length() {
    return source().length();
  }

  @Override
  default void read(ReadSession session, long position, ByteBuffer destination) throws IOException {
    int unit = unitBytes();
    while (destination.hasRemaining()) {
      int skipped = (int) (position % unit);
      int count = destination.remaining() / unit * unit;
      if (skipped == 0 && count > 0) {
        ByteBuffer units =
            destination.slice(destination.position(), count).order(ByteOrder.LITTLE_ENDIAN);
        readUnits(session, position / unit, units);
      } else {
        count = Math.min(unit - skipped, destination.remaining());
        ByteBuffer partialUnit =
            session
                .getOrOpen(this, () -> new PartialUnitCache(this))
                .read(session, position / unit);
        destination.put(destination.position(), partialUnit, skipped, count);
      }
      destination.position(destination.position() + count);
      position += count;
    }
  }

  @Override
  default List<ByteSource> sources() {
    return List.of(source());
  }

  @Override
  default void collectFileRanges(long position, long count, RangeSink sink) {
    if (count > 0) {
      long start = position / unitBytes() * sourceUnitBytes();
      long end = ((position + count - 1) / unitBytes() + 1) * sourceUnitBytes();
      source().collectFileRanges(start, Math.min(end, source().length()) - start, sink);
    }
  }
}
