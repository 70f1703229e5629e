package io.tensorckpt.simd;

import io.tensorckpt.tensor.CodeTable;
import io.tensorckpt.tensor.DType;

/** The arguments of a decoding loop, and the scalar counterparts of {@link VectorDecoding}. */
public final class DecodeBatch {
  // The stored codes, from index 0. Each array needs SimdProvider.ARRAY_PADDING.
  public byte[] bytes = {};
  public short[] shorts = {};
  public int[] ints = {};

  /** The target of narrow codes, and the source of {@link #widenFloats}. */
  public float[] floats = {};

  public double[] doubles = {};

  /** The offset of the batch in the target array. */
  int targetOffset;

  public int count;

  /** The number of leading elements that the last vector loop decoded. */
  int vectorCount;

  public void setRange(int targetOffset, int count) {
    this.targetOffset = targetOffset;
    this.count = count;
  }

  /** Decodes {@link #bytes} into {@link #floats}, for a dtype of at most 8 bits. */
  public void decodeBytes(DType dtype) {
    byte[] source = bytes;
    float[] target = floats;
    int offset = targetOffset;
    int end = count;
    float[] table = CodeTable.of(dtype);
    int bits = Byte.SIZE / dtype.unitElements();
    if (bits == Byte.SIZE) {
      for (int i = SimdProvider.getInstance().decode(dtype, this); i < end; i++) {
        target[offset + i] = table[source[i] & 0xFF];
      }
    } else {
      for (int i = 0, bit = 0; i < end; i++, bit += bits) {
        target[offset + i] = table[source[bit >> 3] >> (bit & 7) & (table.length - 1)];
      }
    }
  }

  /** Decodes {@link #shorts} into {@link #floats}. */
  public void decodeShorts(DType dtype) {
    short[] source = shorts;
    float[] target = floats;
    int offset = targetOffset;
    int end = count;
    int i = SimdProvider.getInstance().decode(dtype, this);
    if (dtype == DType.BFLOAT16) {
      for (; i < end; i++) {
        target[offset + i] = Float.intBitsToFloat(source[i] << 16);
      }
    } else if (i < end) {
      float[] table = CodeTable.of(dtype);
      for (; i < end; i++) {
        target[offset + i] = table[source[i] & 0xFFFF];
      }
    }
  }

  /** Decodes {@link #ints} into {@link #doubles}. */
  public void decodeInts(DType dtype) {
    long mask = dtype == DType.INT32 ? -1 : 0xFFFFFFFFL;
    for (int i = SimdProvider.getInstance().decode(dtype, this), offset = targetOffset, end = count;
        i < end;
        i++) {
      doubles[offset + i] = (double) (ints[i] & mask);
    }
  }

  /** Converts {@link #floats}, from index 0, into {@link #doubles}. */
  public void widenFloats() {
    for (int i = SimdProvider.getInstance().widenFloats(this), offset = targetOffset, end = count;
        i < end;
        i++) {
      doubles[offset + i] = floats[i];
    }
  }

  int runLoop(NonInlinedCall<DecodeBatch> loop) {
    loop.run(this);
    return vectorCount;
  }
}
