package io.tensorckpt.format.burn;

import io.tensorckpt.io.ReadSession;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.converted.RecodedSource;
import java.io.IOException;
import java.nio.ByteBuffer;

/** Narrows booleans that are stored as 32-bit integers to one byte each. */
record Uint32BoolSource(ByteSource source) implements RecodedSource {
  private static final int BATCH_SIZE = 16 << 10;

  @Override
  public int unitBytes() {
    return 1;
  }

  @Override
  public int sourceUnitBytes() {
    return Integer.BYTES;
  }

  @Override
  public long length() {
    return source.length() / Integer.BYTES;
  }

  @Override
  public void readUnits(ReadSession session, long first, ByteBuffer units) throws IOException {
    for (long position = first; units.hasRemaining(); position += BATCH_SIZE) {
      int count = Math.min(BATCH_SIZE, units.remaining());
      ByteBuffer storedWords =
          source.read(session, position * Integer.BYTES, count * Integer.BYTES);
      while (storedWords.hasRemaining()) {
        units.put((byte) (storedWords.getInt() == 0 ? 0 : 1));
      }
    }
  }
}
