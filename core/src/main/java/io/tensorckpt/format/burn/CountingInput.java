package io.tensorckpt.format.burn;

import java.io.FilterInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.util.function.LongConsumer;

/** A stream that counts the bytes consumed and reports each new position to a listener. */
final class CountingInput extends FilterInputStream {
  private static final long MAX_SKIP = 1 << 28;

  private final LongConsumer positionListener;
  private long position;

  CountingInput(InputStream in, LongConsumer positionListener) {
    super(in);
    this.positionListener = positionListener;
  }

  long position() {
    return position;
  }

  @Override
  public int read() throws IOException {
    int value = in.read();
    advance(value < 0 ? 0 : 1);
    return value;
  }

  @Override
  public int read(byte[] destination, int offset, int length) throws IOException {
    int count = in.read(destination, offset, length);
    advance(Math.max(count, 0));
    return count;
  }

  @Override
  public long skip(long length) throws IOException {
    long count = in.skip(Math.min(length, MAX_SKIP));
    advance(count);
    return count;
  }

  private void advance(long count) {
    position += count;
    positionListener.accept(position);
  }
}
