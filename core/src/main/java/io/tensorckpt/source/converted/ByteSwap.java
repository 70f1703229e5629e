package io.tensorckpt.source.converted;

import io.tensorckpt.source.ByteSource;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;

/** Converts big-endian values to little-endian. */
public record ByteSwap(int unitBytes) implements MappedSource.UnitMapper {
  /**
   * Reverses the bytes of each value.
   *
   * @param width the bytes in one value, or in one component of a complex value: 1, 2, 4 or 8
   */
  public static ByteSource of(ByteSource bigEndian, int width) {
    return width == 1 ? bigEndian : new MappedSource(bigEndian, new ByteSwap(width));
  }

  @Override
  public void apply(ByteBuffer units) {
    ByteBuffer bigEndianView = units.duplicate().order(ByteOrder.BIG_ENDIAN);
    switch (unitBytes) {
      case Short.BYTES -> units.asShortBuffer().put(bigEndianView.asShortBuffer());
      case Integer.BYTES -> units.asIntBuffer().put(bigEndianView.asIntBuffer());
      case Long.BYTES -> units.asLongBuffer().put(bigEndianView.asLongBuffer());
      default ->
          throw new IllegalArgumentException("unitBytes must be 2, 4 or 8; got " + unitBytes);
    }
  }
}
