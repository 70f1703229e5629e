package io.tensorckpt.source.stream;

import io.tensorckpt.io.ReadSession;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.ByteSourceInputStream;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.Closeable;
import java.io.EOFException;
import java.io.IOException;
import java.io.InputStream;
import java.nio.ByteBuffer;
import java.util.List;

/**
 * The output of a codec. A forward read resumes the session's stream, and a backward read restarts
 * it. Reading throws if the decoded size differs from {@code length}.
 */
public record DecodedSource(ByteSource source, Codec codec, long length) implements ByteSource {
  private static final int BUFFER_BYTES = 64 << 10;

  @Override
  public void read(ReadSession session, long position, ByteBuffer destination) throws IOException {
    session.getOrOpen(this, () -> new Cursor(this)).read(session, position, destination);
  }

  @Override
  public List<ByteSource> sources() {
    return List.of(source);
  }

  @Override
  public ByteSource findSequentialSource() {
    ByteSource inner = source.findSequentialSource();
    return inner == null ? this : inner;
  }

  private static final class Cursor implements Closeable {
    private static final long CLOSED = Long.MAX_VALUE;

    private final DecodedSource owner;
    private final byte[] scratch;
    private InputStream in = InputStream.nullInputStream();
    private long streamPosition = CLOSED;

    Cursor(DecodedSource bytes) {
      this.owner = bytes;
      this.scratch = new byte[(int) Math.min(BUFFER_BYTES, bytes.length)];
    }

    void read(ReadSession session, long position, ByteBuffer destination) throws IOException {
      if (position < streamPosition) {
        close();
        in = owner.codec.decode(new ByteSourceInputStream(session, owner.source));
        streamPosition = 0;
      }
      long next = streamPosition;
      // If the read fails, the stream position is unknown.
      streamPosition = CLOSED;
      while (next < position) {
        next += readBlock(position - next);
      }
      while (destination.hasRemaining()) {
        int count = readBlock(destination.remaining());
        destination.put(scratch, 0, count);
        next += count;
      }
      if (next == owner.length && in.read() >= 0) {
        throw new InvalidDataException(
            "the file is damaged: data expands beyond its stated size of %d bytes", owner.length);
      }
      streamPosition = next;
    }

    private int readBlock(long requested) throws IOException {
      int count = in.readNBytes(scratch, 0, (int) Math.min(requested, scratch.length));
      if (count == 0) {
        throw new EOFException();
      }
      return count;
    }

    @Override
    public void close() throws IOException {
      streamPosition = CLOSED;
      in.close();
    }
  }

  @Override
  public boolean supportsRandomAccess() {
    return false;
  }
}
