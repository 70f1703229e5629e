package io.tensorckpt.source;

import io.tensorckpt.io.ReadSession;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.List;

/** A small in-memory value that was decoded from a header and has no file range. */
public final class InlineSource implements ByteSource {
  private static final long serialVersionUID = 1;

  private final byte[] content;

  public InlineSource(byte[] content) {
    this.content = content;
  }

  public static InlineSource of(long number) {
    return new InlineSource(
        ByteBuffer.allocate(Long.BYTES).order(ByteOrder.LITTLE_ENDIAN).putLong(number).array());
  }

  @Override
  public long length() {
    return content.length;
  }

  @Override
  public void read(ReadSession session, long position, ByteBuffer destination) {
    destination.put(content, (int) position, destination.remaining());
  }

  @Override
  public List<ByteSource> sources() {
    return List.of();
  }
}
