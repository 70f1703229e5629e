package io.tensorckpt.codec;

import io.tensorckpt.codec.quant.Dequantizer;
import io.tensorckpt.simd.DecodeBatch;
import io.tensorckpt.simd.SimdProvider;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import org.jspecify.annotations.Nullable;

/**
 * Decodes a real dtype's bytes. Each call reads from the buffer's position, which must be at the
 * start of a unit, and advances it past the last unit read. Not thread-safe.
 */
public final class Decoder {
  /** Elements decoded at a time: a multiple of every unit, and small enough for the L1 cache. */
  public static final int BATCH_SIZE = SimdProvider.BATCH_SIZE;

  private final DType dtype;

  private final DecodeBatch batch = new DecodeBatch();
  private @Nullable Dequantizer dequantizer;
  private long[] longs = {};
  private float[] floats = {};
  private double[] doubles = {};

  public Decoder(DType dtype) {
    requireReal(dtype);
    this.dtype = dtype;
  }

  /** Throws if {@code dtype} is complex or a string. */
  public static void requireReal(DType dtype) {
    if (dtype.kind() == DType.Kind.COMPLEX || dtype == DType.STRING) {
      throw new InvalidDataException("dtype %s does not hold real numbers", dtype);
    }
  }

  /** Exact if the dtype {@linkplain DType#fitsFloat fits}, else rounded to nearest. */
  public void decode(ByteBuffer source, float[] target, int offset, int count) {
    source.order(ByteOrder.LITTLE_ENDIAN);
    if (dtype == DType.FLOAT32) {
      source.asFloatBuffer().get(target, offset, count);
      skipElements(source, count);
      return;
    }
    for (int processed = 0; processed < count; processed += BATCH_SIZE) {
      int length = Math.min(BATCH_SIZE, count - processed);
      if (dtype.fitsFloat()) {
        batch.floats = target;
        batch.setRange(offset + processed, length);
        decodeNarrow(source);
        // The caller's array may be huge, so this decoder must not retain it.
        batch.floats = floats;
      } else {
        doubles = doubles.length > 0 ? doubles : new double[BATCH_SIZE];
        decode(source, doubles, 0, length);
        for (int i = 0; i < length; i++) {
          target[offset + processed + i] = (float) doubles[i];
        }
      }
    }
  }

  /** Exact, except for 64-bit integers beyond 2^53. */
  public void decode(ByteBuffer source, double[] target, int offset, int count) {
    source.order(ByteOrder.LITTLE_ENDIAN);
    if (dtype == DType.FLOAT64) {
      source.asDoubleBuffer().get(target, offset, count);
      skipElements(source, count);
      return;
    }
    batch.doubles = target;
    for (int processed = 0; processed < count; processed += BATCH_SIZE) {
      int length = Math.min(BATCH_SIZE, count - processed);
      if (dtype.fitsFloat()) {
        decodeThroughFloats(source, offset + processed, length);
      } else if (dtype.unitBytes() == Integer.BYTES) {
        decodeInts(source, offset + processed, length);
      } else {
        decodeLongs(source, offset + processed, length);
      }
    }
    batch.doubles = doubles;
  }

  private void decodeThroughFloats(ByteBuffer source, int offset, int count) {
    batch.floats =
        floats =
            isLongEnough(floats.length, count)
                ? floats
                : new float[selectLength(floats.length, count)];
    decode(source, floats, 0, count);
    batch.setRange(offset, count);
    batch.widenFloats();
  }

  private static boolean isLongEnough(int scratchLength, int count) {
    return scratchLength >= count + SimdProvider.ARRAY_PADDING;
  }

  /** A first scratch array fits only its call, since many decoders read one short vector. */
  private static int selectLength(int scratchLength, int count) {
    return (scratchLength == 0 ? count : BATCH_SIZE) + SimdProvider.ARRAY_PADDING;
  }

  private void decodeInts(ByteBuffer source, int offset, int count) {
    batch.ints =
        batch.ints.length > 0 ? batch.ints : new int[BATCH_SIZE + SimdProvider.ARRAY_PADDING];
    source.asIntBuffer().get(batch.ints, 0, count);
    skipElements(source, count);
    batch.setRange(offset, count);
    batch.decodeInts(dtype);
  }

  private void decodeLongs(ByteBuffer source, int offset, int count) {
    longs = longs.length > 0 ? longs : new long[BATCH_SIZE];
    source.asLongBuffer().get(longs, 0, count);
    skipElements(source, count);
    for (int i = 0; i < count; i++) {
      batch.doubles[offset + i] = (double) longs[i];
    }
    for (int i = 0; dtype == DType.UINT64 && i < count; i++) {
      if (longs[i] < 0) {
        // Keeping the low bit as a sticky bit avoids double rounding.
        batch.doubles[offset + i] = 2.0 * (double) (longs[i] >>> 1 | (longs[i] & 1));
      }
    }
  }

  private void decodeNarrow(ByteBuffer source) {
    if (dtype.kind() != DType.Kind.BLOCK && dtype.unitBytes() == Short.BYTES) {
      batch.shorts =
          isLongEnough(batch.shorts.length, batch.count)
              ? batch.shorts
              : new short[selectLength(batch.shorts.length, batch.count)];
      source.asShortBuffer().get(batch.shorts, 0, batch.count);
      skipElements(source, batch.count);
      batch.decodeShorts(dtype);
      return;
    }
    if (batch.bytes.length == 0) {
      batch.bytes = new byte[(int) dtype.byteCount(BATCH_SIZE) + SimdProvider.ARRAY_PADDING];
      dequantizer = dtype.kind() == DType.Kind.BLOCK ? new Dequantizer(dtype, batch) : null;
    }
    source.get(batch.bytes, 0, (int) dtype.byteCount(batch.count));
    if (dequantizer != null) {
      dequantizer.decode();
    } else {
      batch.decodeBytes(dtype);
    }
  }

  private void skipElements(ByteBuffer source, int count) {
    source.position(source.position() + count * dtype.unitBytes());
  }
}
