package io.tensorckpt.simd;

import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.SmallFloat;

/** The arguments of an encoding loop, and the scalar counterparts of {@link VectorEncoding}. */
public final class EncodeBatch {
  private static final int BFLOAT16_QUIET = 0x40;

  double[] doubles = {};
  float[] floats = {};
  short[] codes = {};

  /** The offset of the batch in the source array. In the target array it starts at 0. */
  int sourceOffset;

  int count;

  /** The number of leading elements that the last vector loop encoded. */
  int vectorCount;

  /** Rounds to float32 such that a further rounding to {@code dtype} equals a single rounding. */
  public void narrowDoubles(DType dtype, double[] source, int offset, int count, float[] target) {
    doubles = source;
    floats = target;
    sourceOffset = offset;
    this.count = count;
    boolean isFinal = dtype == DType.FLOAT32;
    for (int i = SimdProvider.getInstance().narrowDoubles(dtype, this); i < count; i++) {
      target[i] = isFinal ? (float) source[offset + i] : roundToOdd(source[offset + i]);
    }
  }

  /**
   * Encodes to a floating-point dtype of at most 16 bits, one code per element of {@code target},
   * which needs {@link SimdProvider#ARRAY_PADDING}.
   */
  public void encodeFloats(DType dtype, float[] source, int offset, int count, short[] target) {
    floats = source;
    codes = target;
    sourceOffset = offset;
    this.count = count;
    int i = SimdProvider.getInstance().encode(dtype, this);
    if (dtype == DType.BFLOAT16) {
      for (; i < count; i++) {
        target[i] = (short) encodeBfloat16(source[offset + i]);
      }
    } else {
      SmallFloat layout = SmallFloat.of(dtype);
      for (; i < count; i++) {
        target[i] = (short) layout.encode(source[offset + i]);
      }
    }
  }

  int runLoop(NonInlinedCall<EncodeBatch> loop) {
    loop.run(this);
    return vectorCount;
  }

  /** Sets the last bit of an inexact result, which avoids double rounding. */
  private static float roundToOdd(double value) {
    float nearest = (float) value;
    int pattern = Float.floatToRawIntBits(nearest);
    if (nearest == value || (pattern & 1) == 1 || Double.isNaN(value)) {
      return nearest;
    }
    return Float.intBitsToFloat(pattern + (Math.abs(value) > Math.abs(nearest) ? 1 : -1));
  }

  private static int encodeBfloat16(float value) {
    int pattern = Float.floatToRawIntBits(value);
    return Float.isNaN(value)
        ? pattern >>> 16 | BFLOAT16_QUIET
        : (pattern + 0x7FFF + (pattern >>> 16 & 1)) >>> 16;
  }
}
