package io.tensorckpt.codec;

import io.tensorckpt.tensor.CodeTable;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import java.nio.ByteBuffer;

/** Applies an {@link Overflow} rule to the result of a cast. Not thread-safe. */
public final class OverflowGuard {
  private final DType targetDtype;
  private final Overflow rule;
  private final Decoder sourceDecoder;
  private final Decoder targetDecoder;
  private final Encoder encoder;
  private final double[] sourceValues = new double[Decoder.BATCH_SIZE];
  private final double[] targetValues = new double[Decoder.BATCH_SIZE];
  private final double lowest;
  private final double highest;

  /** The sign bit of each element in a word. */
  private final long signMask;

  /** When added to a word of magnitudes, this carries into the sign bit of each non-finite one. */
  private final long carry;

  public OverflowGuard(DType sourceDtype, DType targetDtype, Overflow rule) {
    this.targetDtype = targetDtype;
    this.rule = rule;
    sourceDecoder = new Decoder(sourceDtype);
    targetDecoder = new Decoder(targetDtype);
    encoder = new Encoder(targetDtype);
    double low = targetDtype == DType.FLOAT32 ? -Float.MAX_VALUE : Double.POSITIVE_INFINITY;
    double high = targetDtype == DType.FLOAT32 ? Float.MAX_VALUE : 0;
    long firstNonFinite = Float.floatToRawIntBits(Float.POSITIVE_INFINITY);
    float[] values = targetDtype == DType.FLOAT32 ? new float[0] : CodeTable.of(targetDtype);
    for (int code = values.length - 1; code >= 0; code--) {
      if (Float.isFinite(values[code])) {
        low = Math.min(low, values[code]);
        high = Math.max(high, values[code]);
      } else {
        firstNonFinite = code % (values.length / 2);
      }
    }
    lowest = low;
    highest = high;
    int bits = Byte.SIZE * targetDtype.unitBytes();
    long ones = Long.divideUnsigned(-1, (1L << bits) - 1);
    signMask = ones << (bits - 1);
    carry = signMask - ones * firstNonFinite;
  }

  /** Whether a cast between these dtypes can make a finite value NaN or Inf. */
  public static boolean isNeeded(DType sourceDtype, DType targetDtype) {
    boolean coversSourceRange =
        targetDtype == DType.FLOAT64
            || (targetDtype == DType.FLOAT32 && sourceDtype.fitsFloat())
            || (targetDtype == DType.BFLOAT16 && sourceDtype.isNarrow());
    return targetDtype.kind() == DType.Kind.FLOAT
        && targetDtype != DType.FLOAT4_E2M1FN
        && !coversSourceRange;
  }

  /** Both buffers are little-endian, and start at the first element. */
  public void apply(ByteBuffer source, ByteBuffer target, long elements) {
    if (!mayContainNonFinite(target)) {
      return;
    }
    for (long processed = 0; processed < elements; processed += Decoder.BATCH_SIZE) {
      int count = (int) Math.min(Decoder.BATCH_SIZE, elements - processed);
      int start = target.position();
      sourceDecoder.decode(source, sourceValues, 0, count);
      targetDecoder.decode(target, targetValues, 0, count);
      for (int i = 0; i < count; i++) {
        if (Double.isFinite(sourceValues[i]) && !Double.isFinite(targetValues[i])) {
          handleOverflow(i, target.duplicate().position(start + i * targetDtype.unitBytes()));
        }
      }
    }
  }

  private void handleOverflow(int index, ByteBuffer element) {
    if (rule == Overflow.ERROR) {
      throw new InvalidDataException(
          "the value %s would overflow %s; exclude the tensor with castExclude, or set overflow to"
              + " saturate or allow",
          (float) sourceValues[index], targetDtype);
    }
    sourceValues[index] = Math.max(lowest, Math.min(highest, sourceValues[index]));
    encoder.encode(sourceValues, index, 1, element);
  }

  private boolean mayContainNonFinite(ByteBuffer codes) {
    int end = codes.limit();
    long carries = end % Long.BYTES == 0 ? 0 : signMask;
    for (int offset = 0; offset <= end - Long.BYTES; offset += Long.BYTES) {
      carries |= (codes.getLong(offset) & ~signMask) + carry;
    }
    return (carries & signMask) != 0;
  }
}
