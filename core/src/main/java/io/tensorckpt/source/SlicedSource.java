package io.tensorckpt.source;

import io.tensorckpt.io.RangeSink;
import io.tensorckpt.io.ReadSession;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.List;

/** A range of another source. */
record SlicedSource(ByteSource source, long offset, long length) implements ByteSource {
  @Override
  public void read(ReadSession session, long position, ByteBuffer destination) throws IOException {
    source.read(session, offset + position, destination);
  }

  @Override
  public byte[] toArray(ReadSession session, long position, int count) throws IOException {
    checkRange(position, count);
    return source.toArray(session, offset + position, count);
  }

  @Override
  public List<ByteSource> sources() {
    return List.of(source);
  }

  @Override
  public void collectFileRanges(long position, long count, RangeSink sink) {
    source.collectFileRanges(offset + position, count, sink);
  }
}
