package io.tensorckpt.format.pickle;

import io.tensorckpt.source.converted.MappedSource;
import io.tensorckpt.tensor.DType;
import java.nio.ByteBuffer;

/** Applies torch's lazy {@code neg} and {@code conj} bits. */
record Negation(DType dtype, boolean real, boolean imaginary) implements MappedSource.UnitMapper {
  @Override
  public int unitBytes() {
    return dtype.unitBytes();
  }

  @Override
  public void apply(ByteBuffer units) {
    int width = dtype.getComponentType().unitBytes();
    for (int offset = 0; offset < units.limit(); offset += width) {
      if (offset % unitBytes() == 0 ? real : imaginary) {
        negate(units, offset, width);
      }
    }
  }

  private void negate(ByteBuffer units, int offset, int width) {
    if (!dtype.isInteger()) {
      units.put(offset + width - 1, (byte) (units.get(offset + width - 1) ^ 0x80));
      return;
    }
    int sum = 1 << Byte.SIZE;
    for (int i = offset; i < offset + width; i++) {
      sum = (sum >> Byte.SIZE) + (~units.get(i) & 0xFF);
      units.put(i, (byte) sum);
    }
  }
}
