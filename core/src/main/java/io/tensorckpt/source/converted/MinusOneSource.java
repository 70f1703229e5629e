package io.tensorckpt.source.converted;

import io.tensorckpt.io.ReadSession;
import io.tensorckpt.source.ByteSource;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import org.jspecify.annotations.Nullable;

/**
 * Subtracts one from float32 values that were stored plus one, such as Gemma's norms in GGUF.
 *
 * @param candidate float32 values that may be the originals. Adding one loses low bits, so a
 *     candidate value is used if adding one to it gives exactly the stored value.
 */
public record MinusOneSource(ByteSource source, @Nullable ByteSource candidate)
    implements RecodedSource {
  @Override
  public int unitBytes() {
    return Float.BYTES;
  }

  @Override
  public void readUnits(ReadSession session, long first, ByteBuffer units) throws IOException {
    source.read(session, first * Float.BYTES, units);
    units.clear().order(ByteOrder.LITTLE_ENDIAN);
    ByteBuffer candidates =
        candidate == null
            ? null
            : candidate.read(session.forInput("candidate"), first * Float.BYTES, units.limit());
    for (int offset = 0; offset < units.limit(); offset += Float.BYTES) {
      float stored = units.getFloat(offset);
      units.putFloat(
          offset,
          candidates != null && candidates.getFloat(offset) + 1 == stored
              ? candidates.getFloat(offset)
              : stored - 1);
    }
  }
}
