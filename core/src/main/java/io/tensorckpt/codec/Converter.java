package io.tensorckpt.codec;

import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import org.jspecify.annotations.Nullable;

/** Converts one dtype's bytes to another's, with a single rounding. Not thread-safe. */
public final class Converter {
  private static final int BATCH_SIZE = Decoder.BATCH_SIZE;

  /** The low bits of a 64-bit integer that may not fit a double's mantissa. */
  private static final long SPARE_BITS = (1 << 11) - 1;

  private final DType sourceDtype;
  private final DType targetDtype;
  private final int componentCount;
  private final Decoder decoder;
  private final Encoder encoder;
  private final float[] floats;
  private final double[] doubles;
  private final @Nullable BfloatToHalf fastPath;

  public Converter(DType source, DType target) {
    checkConvertible(source, target);
    boolean complex = source.kind() == DType.Kind.COMPLEX;
    this.sourceDtype = complex ? source.getComponentType() : source;
    this.targetDtype = complex ? target.getComponentType() : target;
    this.componentCount = complex ? 2 : 1;
    this.decoder = new Decoder(sourceDtype);
    this.encoder = new Encoder(targetDtype);
    this.floats = new float[sourceDtype.fitsFloat() ? BATCH_SIZE : 0];
    this.doubles = new double[sourceDtype.fitsFloat() ? 0 : BATCH_SIZE];
    this.fastPath =
        sourceDtype == DType.BFLOAT16 && targetDtype == DType.FLOAT16 ? new BfloatToHalf() : null;
  }

  /** Throws if {@code source} cannot be cast to {@code target}. */
  public static void checkConvertible(DType source, DType target) {
    if (source == DType.STRING
        || target == DType.STRING
        || target.kind() == DType.Kind.BLOCK
        || (source.kind() == DType.Kind.COMPLEX) != (target.kind() == DType.Kind.COMPLEX)) {
      throw new InvalidDataException(
          "%s cannot be cast to %s: real and block dtypes can be cast to integer and floating-point dtypes, and"
              + " complex dtypes to complex dtypes",
          source, target);
    }
  }

  /** Converts {@code elements} elements, and advances the positions of both buffers. */
  public void convert(ByteBuffer source, long elements, ByteBuffer target) {
    source.order(ByteOrder.LITTLE_ENDIAN);
    target.order(ByteOrder.LITTLE_ENDIAN);
    if (fastPath != null) {
      fastPath.convert(source, elements, target);
      return;
    }
    for (long remaining = elements * componentCount; remaining > 0; remaining -= BATCH_SIZE) {
      int batchLength = (int) Math.min(BATCH_SIZE, remaining);
      if (sourceDtype.fitsFloat()) {
        decoder.decode(source, floats, 0, batchLength);
        encoder.encode(floats, 0, batchLength, target);
      } else if (isLong(sourceDtype) && isLong(targetDtype)) {
        copyLongs(source, batchLength, target);
      } else {
        decodeWide(source, batchLength);
        encoder.encode(doubles, 0, batchLength, target);
      }
    }
  }

  private static boolean isLong(DType dtype) {
    return dtype == DType.INT64 || dtype == DType.UINT64;
  }

  private void copyLongs(ByteBuffer source, int count, ByteBuffer target) {
    for (int i = 0; i < count; i++) {
      long value = source.getLong();
      if (value < 0 && sourceDtype != targetDtype) {
        throw InvalidDataException.outOfRange(
            sourceDtype == DType.INT64 ? value : Long.toUnsignedString(value), targetDtype);
      }
      target.putLong(value);
    }
  }

  private void decodeWide(ByteBuffer source, int count) {
    if (!isLong(sourceDtype) || targetDtype == DType.FLOAT64) {
      decoder.decode(source, doubles, 0, count);
      return;
    }
    for (int i = 0; i < count; i++) {
      long value = source.getLong();
      boolean negative = sourceDtype == DType.INT64 && value < 0;
      double magnitude = roundToOdd(negative ? -value : value);
      doubles[i] = negative ? -magnitude : magnitude;
    }
  }

  /** ORs the dropped bits into the last kept bit, which avoids double rounding. */
  private static double roundToOdd(long unsigned) {
    if (unsigned >>> 53 == 0) {
      return (double) unsigned;
    }
    return 0x1p11 * (double) (unsigned >>> 11 | ((unsigned & SPARE_BITS) == 0 ? 0 : 1));
  }
}
