package io.tensorckpt.analysis;

import io.tensorckpt.kernel.StreamedMatrix;
import java.util.Arrays;

/**
 * The expected size of the error that rounding leaves in {@code (base + update) - base}. The
 * precision is taken from the values, since a bfloat16 sum may be stored in a wider type.
 *
 * @param squaredNorm the expected squared Frobenius norm
 * @param spectralNorm an upper estimate of the spectral norm
 * @param epsilon the spacing of representable values between 1 and 2
 */
record RoundingError(double squaredNorm, double spectralNorm, double epsilon) {
  private static final int MANTISSA_BITS = 52;
  private static final long EXPONENT_MASK = 0x7FFL << MANTISSA_BITS;

  /** The precision of bfloat16. Values with fewer bits are exact, such as small integers. */
  private static final int MIN_PRECISION = 7;

  /** An update is rounded as a product, and again after it is scaled. */
  private static final int UPDATE_ROUNDING_COUNT = 2;

  /** Reads the rows that both matrices have. */
  static RoundingError estimate(StreamedMatrix loaded, StreamedMatrix base) {
    int columns = Math.toIntExact(loaded.columns());
    long rows = Math.min(loaded.rows(), base.rows());
    double[] values = new double[columns];
    double[] baseValues = new double[columns];
    double[] columnSums = new double[columns];
    double maxRowSum = 0;
    long usedBits = 1L << (MANTISSA_BITS - MIN_PRECISION);
    long usedBaseBits = usedBits;
    loaded.values().prefetch(0, rows * columns);
    base.values().prefetch(0, rows * columns);
    for (long row = 0; row < rows; row++) {
      loaded.values().read(row * columns, values, 0, columns);
      base.values().read(row * columns, baseValues, 0, columns);
      maxRowSum = Math.max(maxRowSum, addVariances(values, baseValues, columnSums));
      usedBits |= combineBits(values);
      usedBaseBits |= combineBits(baseValues);
    }
    // A base with more precision was rounded before the update was added.
    int roundingCount = Long.lowestOneBit(usedBaseBits) < Long.lowestOneBit(usedBits) ? 2 : 1;
    // The error is uniform over one unit in the last place.
    double epsilon = Math.scalb((double) Long.lowestOneBit(usedBits), -MANTISSA_BITS);
    double variance = roundingCount * epsilon * epsilon / 12;
    double maxColumnSum = Arrays.stream(columnSums).max().orElse(0);
    return new RoundingError(
        variance * Arrays.stream(columnSums).sum(),
        Math.sqrt(variance * maxRowSum) + Math.sqrt(variance * maxColumnSum),
        epsilon);
  }

  /** Adds each element's unscaled variance to {@code columnSums}, and returns the row's sum. */
  private static double addVariances(double[] values, double[] baseValues, double[] columnSums) {
    double rowSum = 0;
    for (int i = 0; i < values.length; i++) {
      double magnitude = roundDownToPowerOfTwo(values[i]);
      double update = roundDownToPowerOfTwo(values[i] - baseValues[i]);
      double variance = magnitude * magnitude + UPDATE_ROUNDING_COUNT * update * update;
      columnSums[i] += variance;
      rowSum += variance;
    }
    return rowSum;
  }

  private static double roundDownToPowerOfTwo(double value) {
    return Double.longBitsToDouble(Double.doubleToRawLongBits(value) & EXPONENT_MASK);
  }

  private static long combineBits(double[] values) {
    long bits = 0;
    for (double value : values) {
      bits |= Double.doubleToRawLongBits(value);
    }
    return bits;
  }
}
