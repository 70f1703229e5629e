package io.tensorckpt.aggregate;

import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.SmallFloat;
import java.io.Serializable;

/**
 * The values that a floating-point dtype can represent, without its upper limit.
 *
 * @param minExponent the exponent of the smallest normal value
 */
public record FloatGrid(int mantissaBits, int minExponent) implements Serializable {
  private static final int DOUBLE_MANTISSA_BITS = 52;

  /** Integers count as float64, and block dtypes as float32, to which they decode. */
  public static FloatGrid of(DType dtype) {
    if (dtype == DType.FLOAT64 || dtype.isInteger()) {
      // The minimum is raised so that every ulp is a normal double.
      return new FloatGrid(DOUBLE_MANTISSA_BITS, Double.MIN_EXPONENT + DOUBLE_MANTISSA_BITS);
    } else if (dtype == DType.FLOAT32 || dtype.kind() == DType.Kind.BLOCK) {
      return new FloatGrid(23, Float.MIN_EXPONENT);
    } else if (dtype == DType.BFLOAT16) {
      return new FloatGrid(7, Float.MIN_EXPONENT);
    }
    SmallFloat layout = SmallFloat.of(dtype);
    return new FloatGrid(layout.mantissaBits, 1 - layout.bias);
  }

  /** Returns the grid of the values that both dtypes can represent. */
  public static FloatGrid intersect(DType first, DType second) {
    return new FloatGrid(
        Math.min(of(first).mantissaBits, of(second).mantissaBits),
        Math.max(of(first).minExponent, of(second).minExponent));
  }

  /** Returns the spacing of the grid at {@code value}. */
  public double getUlp(double value) {
    long exponent = (long) Math.max(Math.getExponent(value), minExponent) - mantissaBits;
    return Double.longBitsToDouble((exponent + Double.MAX_EXPONENT) << DOUBLE_MANTISSA_BITS);
  }

  /** Returns the nearest value of the grid, with ties to even. */
  public double round(double value) {
    double ulp = getUlp(value);
    return Math.rint(value / ulp) * ulp;
  }
}
