package io.tensorckpt.aggregate;

import io.tensorckpt.tensor.DType;
import java.io.Serializable;

/**
 * Counts each finite value, with a truncated mantissa: exact for dtypes of at most 16 bits, and 12
 * bits for wider ones.
 */
final class ValueCounts implements Serializable {
  private static final long serialVersionUID = 1;

  /** The size for float32 weights, which span about 60 exponents of each sign. */
  static final long TYPICAL_BYTES = 4 << 20;

  private static final int MANTISSA_BITS = 52;
  private static final int SIGN_BIT = 1 << 11;
  private static final int NONFINITE_EXPONENT = SIGN_BIT - 1;

  interface Visitor {
    void visit(double value, long count);
  }

  private final int mantissaBits;

  /** One page of counts for each sign and exponent that occurs. */
  private final long[][] pages = new long[2 * SIGN_BIT][];

  ValueCounts(DType dtype) {
    mantissaBits =
        switch (dtype) {
          case INT16, UINT16 -> 15;
          case FLOAT16 -> 10;
          default -> dtype.isNarrow() ? 7 : 12;
        };
  }

  void add(double[] values, int count) {
    for (int i = 0; i < count; i++) {
      addRepeated(values[i], 1);
    }
  }

  void addRepeated(double value, long count) {
    long bits = Double.doubleToRawLongBits(value);
    long[] page = getOrCreatePage((int) (bits >>> MANTISSA_BITS));
    page[(int) (bits >>> (MANTISSA_BITS - mantissaBits)) & (page.length - 1)] += count;
  }

  void add(ValueCounts other) {
    for (int index = 0; index < pages.length; index++) {
      long[] counts = other.pages[index];
      for (int i = 0; counts != null && i < counts.length; i++) {
        getOrCreatePage(index)[i] += counts[i];
      }
    }
  }

  /** Visits the values in ascending order. */
  void forEach(Visitor visitor) {
    for (int exponent = NONFINITE_EXPONENT - 1; exponent >= 0; exponent--) {
      visitPage(SIGN_BIT | exponent, visitor);
    }
    for (int exponent = 0; exponent < NONFINITE_EXPONENT; exponent++) {
      visitPage(exponent, visitor);
    }
  }

  /** Interpolates linearly between the two nearest ranks, like {@code numpy.quantile}. */
  double[] computeQuantiles(double[] probabilities, Moments moments) {
    long last = moments.finiteCount() - 1;
    long[] ranks = new long[2 * probabilities.length];
    for (int i = 0; i < probabilities.length; i++) {
      ranks[2 * i] = (long) (probabilities[i] * (double) last);
      ranks[2 * i + 1] = Math.min(ranks[2 * i] + 1, last);
    }
    double[] ranked = new double[ranks.length];
    long[] cumulativeCount = {0};
    forEach((value, count) -> {
      for (int i = 0; i < ranks.length; i++) {
        if (ranks[i] >= cumulativeCount[0] && ranks[i] < cumulativeCount[0] + count) {
          double clamped = Math.max(moments.min(), Math.min(moments.max(), value));
          ranked[i] = ranks[i] == 0 ? moments.min() : ranks[i] == last ? moments.max() : clamped;
        }
      }
      cumulativeCount[0] += count;
    });
    double[] quantiles = new double[probabilities.length];
    for (int i = 0; i < quantiles.length; i++) {
      double fraction = probabilities[i] * (double) last - (double) ranks[2 * i];
      double halfGap = ranked[2 * i + 1] / 2 - ranked[2 * i] / 2;
      quantiles[i] = ranked[2 * i] + halfGap * fraction + halfGap * fraction;
    }
    return quantiles;
  }

  private long[] getOrCreatePage(int index) {
    long[] page = pages[index];
    if (page == null) {
      page = new long[1 << mantissaBits];
      pages[index] = page;
    }
    return page;
  }

  private void visitPage(int index, Visitor visitor) {
    long[] page = pages[index];
    for (int step = 0; page != null && step < page.length; step++) {
      int i = index >= SIGN_BIT ? page.length - 1 - step : step;
      if (page[i] > 0) {
        long bits = (long) index << MANTISSA_BITS | (long) i << (MANTISSA_BITS - mantissaBits);
        visitor.visit(Double.longBitsToDouble(bits), page[i]);
      }
    }
  }
}
