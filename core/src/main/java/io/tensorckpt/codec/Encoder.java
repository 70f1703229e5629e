package io.tensorckpt.codec;

import io.tensorckpt.simd.EncodeBatch;
import io.tensorckpt.simd.SimdProvider;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;

/**
 * Encodes numbers as a real dtype's bytes, rounding once, to nearest even. Each call writes whole
 * units at the buffer's position. Not thread-safe.
 *
 * <p>A number too large for a floating-point type becomes its infinity, else its NaN, else its
 * largest value. A value with no representation at all (300 as int8, NaN as float4) is an error.
 */
public final class Encoder {
  private static final int BATCH_SIZE = Decoder.BATCH_SIZE;

  private final DType dtype;
  private final int bits;

  private final EncodeBatch batch = new EncodeBatch();
  private short[] codes = {};
  private float[] floats = {};

  public Encoder(DType dtype) {
    if (!dtype.isInteger() && dtype.kind() != DType.Kind.FLOAT) {
      throw new InvalidDataException(
          "real numbers cannot be converted to %s, only to integer and floating dtypes", dtype);
    }
    this.dtype = dtype;

    this.bits = Byte.SIZE * dtype.unitBytes() / dtype.unitElements();
  }

  public void encode(float[] source, int offset, int count, ByteBuffer target) {
    target.order(ByteOrder.LITTLE_ENDIAN);
    if (dtype == DType.FLOAT32) {
      target.asFloatBuffer().put(source, offset, count);
      target.position(target.position() + count * Float.BYTES);
    } else if (dtype.isNarrow()) {
      for (int processed = 0; processed < count; processed += BATCH_SIZE) {
        encodeBatch(source, offset + processed, Math.min(BATCH_SIZE, count - processed), target);
      }
    } else {
      for (int i = 0; i < count; i++) {
        putWide(source[offset + i], target);
      }
    }
  }

  public void encode(double[] source, int offset, int count, ByteBuffer target) {
    target.order(ByteOrder.LITTLE_ENDIAN);
    if (dtype == DType.FLOAT64) {
      target.asDoubleBuffer().put(source, offset, count);
      target.position(target.position() + count * Double.BYTES);
    } else if (dtype.fitsFloat()) {
      floats = floats.length > 0 ? floats : new float[BATCH_SIZE];
      for (int processed = 0; processed < count; processed += BATCH_SIZE) {
        int batchLength = Math.min(BATCH_SIZE, count - processed);
        batch.narrowDoubles(dtype, source, offset + processed, batchLength, floats);
        encode(floats, 0, batchLength, target);
      }
    } else {
      for (int i = 0; i < count; i++) {
        putWide(source[offset + i], target);
      }
    }
  }

  private void putWide(double value, ByteBuffer target) {
    switch (dtype) {
      case FLOAT64 -> target.putDouble(value);
      case INT32, UINT32 -> target.putInt((int) encodeInteger(value));
      default -> target.putLong(encodeInteger(value));
    }
  }

  private long encodeInteger(double value) {
    if (dtype == DType.BOOL) {
      return value == 0 ? 0 : 1;
    }
    double rounded = Math.rint(value);
    double half = Math.abs((double) (1L << (bits - 1)));
    double lowest = dtype.kind() == DType.Kind.SIGNED ? -half : 0;
    if (!(rounded >= lowest && rounded < lowest + 2 * half)) {
      throw InvalidDataException.outOfRange(value, dtype);
    }
    return rounded < 0x1p63 ? (long) rounded : (long) (rounded - 0x1p64);
  }

  private void encodeBatch(float[] source, int offset, int count, ByteBuffer target) {
    codes = codes.length > 0 ? codes : new short[BATCH_SIZE + SimdProvider.ARRAY_PADDING];
    computeCodes(source, offset, count);
    if (bits == Short.SIZE) {
      target.asShortBuffer().put(codes, 0, count);
      target.position(target.position() + count * Short.BYTES);
      return;
    }
    int codesPerByte = dtype.unitElements();
    for (int i = 0; i < count; i += codesPerByte) {
      int packed = 0;
      for (int j = 0; j < codesPerByte && i + j < count; j++) {
        packed |= (codes[i + j] & ((1 << bits) - 1)) << (j * bits);
      }
      target.put((byte) packed);
    }
  }

  private void computeCodes(float[] source, int offset, int count) {
    if (dtype.isInteger()) {
      for (int i = 0; i < count; i++) {
        codes[i] = (short) encodeInteger(source[offset + i]);
      }
    } else {
      batch.encodeFloats(dtype, source, offset, count, codes);
    }
  }
}
