package io.tensorckpt.source;

import io.tensorckpt.io.RangeSink;
import io.tensorckpt.io.ReadSession;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.List;

/** The concatenation of several sources. */
public final class ConcatenatedSource implements ByteSource {
  private static final long serialVersionUID = 1;

  private final List<ByteSource> parts;
  private final long[] starts;

  private ConcatenatedSource(List<ByteSource> parts) {
    this.parts = parts;
    this.starts = new long[parts.size() + 1];
    for (int i = 0; i < parts.size(); i++) {
      starts[i + 1] = Math.addExact(starts[i], parts.get(i).length());
    }
  }

  /** Concatenates {@code parts}. An empty list gives an empty source. */
  public static ByteSource of(List<ByteSource> parts) {
    List<ByteSource> nonEmpty = parts.stream().filter(part -> part.length() > 0).toList();
    return nonEmpty.size() == 1 ? nonEmpty.get(0) : new ConcatenatedSource(nonEmpty);
  }

  @Override
  public long length() {
    return starts[parts.size()];
  }

  @Override
  public void read(ReadSession session, long position, ByteBuffer destination) throws IOException {
    for (int i = findPartIndex(position); destination.hasRemaining(); i++) {
      int count = (int) Math.min(destination.remaining(), starts[i + 1] - position);
      parts
          .get(i)
          .read(session, position - starts[i], destination.slice(destination.position(), count));
      destination.position(destination.position() + count);
      position += count;
    }
  }

  /** References only the parts in the range, so that a slice of a large stack is small. */
  @Override
  public ByteSource slice(long offset, long count) {
    checkRange(offset, count);
    if (count == 0 || count == length()) {
      return ByteSource.super.slice(offset, count);
    }
    int first = findPartIndex(offset);
    int last = findPartIndex(offset + count - 1);
    ByteSource covering =
        last - first + 1 == parts.size() ? this : of(parts.subList(first, last + 1));
    return count == covering.length()
        ? covering
        : new SlicedSource(covering, offset - starts[first], count);
  }

  @Override
  public List<ByteSource> sources() {
    return parts;
  }

  @Override
  public void collectFileRanges(long position, long count, RangeSink sink) {
    long end = position + count;
    for (int i = findPartIndex(position); i < parts.size() && starts[i] < end; i++) {
      long from = Math.max(position, starts[i]);
      parts.get(i).collectFileRanges(from - starts[i], Math.min(end, starts[i + 1]) - from, sink);
    }
  }

  private int findPartIndex(long position) {
    int found = Arrays.binarySearch(starts, position);
    return found >= 0 ? found : -found - 2;
  }
}
