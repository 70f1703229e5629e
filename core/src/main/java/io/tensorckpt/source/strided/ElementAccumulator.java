package io.tensorckpt.source.strided;

import io.tensorckpt.codec.Decoder;
import io.tensorckpt.codec.Encoder;
import io.tensorckpt.tensor.DType;
import java.nio.ByteBuffer;
import org.jspecify.annotations.Nullable;

/** Adds elements into an array of the same dtype, rounding or wrapping as that dtype does. */
final class ElementAccumulator {
  private final DType componentType;
  private final byte[] sums;
  private final Decoder decoder;
  private final double[] operands = new double[2];
  private @Nullable Encoder encoder;

  ElementAccumulator(DType dtype, byte[] sums) {
    this.componentType = dtype.getComponentType();
    this.sums = sums;
    this.decoder = new Decoder(componentType);
  }

  void add(byte[] terms, int termOffset, int sumOffset, int byteCount) {
    int width = componentType.unitBytes();
    for (int offset = 0; offset < byteCount; offset += width) {
      if (isZero(sumOffset + offset, width)) {
        System.arraycopy(terms, termOffset + offset, sums, sumOffset + offset, width);
      } else if (componentType.kind() == DType.Kind.FLOAT) {
        addFloat(terms, termOffset + offset, sumOffset + offset);
      } else if (componentType != DType.BOOL) {
        addInteger(terms, termOffset + offset, sumOffset + offset);
      }
    }
  }

  private boolean isZero(int offset, int width) {
    int bits = 0;
    for (int i = 0; i < width; i++) {
      bits |= sums[offset + i];
    }
    return bits == 0;
  }

  private void addInteger(byte[] terms, int termOffset, int sumOffset) {
    int carry = 0;
    for (int i = 0; i < componentType.unitBytes(); i++) {
      carry = (carry >> Byte.SIZE) + (sums[sumOffset + i] & 0xFF) + (terms[termOffset + i] & 0xFF);
      sums[sumOffset + i] = (byte) carry;
    }
  }

  private void addFloat(byte[] terms, int termOffset, int sumOffset) {
    if (encoder == null) {
      encoder = new Encoder(componentType);
    }
    decoder.decode(ByteBuffer.wrap(sums).position(sumOffset), operands, 0, 1);
    decoder.decode(ByteBuffer.wrap(terms).position(termOffset), operands, 1, 1);
    operands[0] += operands[1];
    encoder.encode(operands, 0, 1, ByteBuffer.wrap(sums).position(sumOffset));
  }
}
