package io.tensorckpt.source;

import io.tensorckpt.io.FileRange;
import io.tensorckpt.io.RangeSink;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.io.StoredFile;
import java.nio.ByteBuffer;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** A range of a file, read without conversion. */
public record FileSource(StoredFile file, long offset, long length) implements ByteSource {
  @Override
  public void read(ReadSession session, long position, ByteBuffer destination) {
    session.read(file, offset + position, destination);
  }

  @Override
  public List<ByteSource> sources() {
    return List.of();
  }

  @Override
  public void collectFileRanges(long position, long count, RangeSink sink) {
    sink.accept(new FileRange(file, offset + position, count));
  }

  @Override
  public @Nullable ByteSource findSequentialSource() {
    StoredFile stream = file.findCompressedStream();
    return stream == null ? null : new FileSource(stream, 0, stream.length());
  }

  @Override
  public boolean supportsRandomAccess() {
    return file.findCompressedStream() == null;
  }

  @Override
  public String getFirstFilePath() {
    return file.path();
  }

  @Override
  public boolean isLocal() {
    return file.isLocal();
  }

  @Override
  public ByteSource slice(long from, long count) {
    checkRange(from, count);
    return new FileSource(file, offset + from, count);
  }
}
