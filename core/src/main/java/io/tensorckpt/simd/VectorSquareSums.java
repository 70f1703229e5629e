package io.tensorckpt.simd;

import static jdk.incubator.vector.DoubleVector.fromArray;

import jdk.incubator.vector.DoubleVector;
import jdk.incubator.vector.VectorSpecies;

/** The vector loops of {@link SquareSums}. {@link VectorFloats} explains their form. */
final class VectorSquareSums extends SquareSums {
  private static final VectorSpecies<Double> SPECIES = DoubleVector.SPECIES_PREFERRED;
  private static final int LANES = SPECIES.length();

  /** Four accumulators hide the latency of the FMA. */
  private static final int STEP = 4 * LANES;

  private final double[] laneSums = new double[LANES];

  static SquareSums create() {
    return new VectorSquareSums();
  }

  @Override
  public double sumSquares(double[] values, int from, int to) {
    int bound = to - (to - from) % STEP;
    double sum = super.sumSquares(values, bound, to);
    if (bound > from) {
      Arithmetic.NON_INLINED.run(() -> sumLanes(values, from, bound));
      for (double laneSum : laneSums) {
        sum += laneSum;
      }
    }
    return sum;
  }

  @Override
  public void accumulateSquares(double[] values, int count, double[] sums, int offset) {
    int bound = SPECIES.loopBound(count);
    Arithmetic.NON_INLINED.run(() -> accumulateLanes(values, bound, sums, offset));
    accumulateSquares(values, bound, count, sums, offset);
  }

  private void sumLanes(double[] values, int from, int to) {
    DoubleVector zero = DoubleVector.zero(SPECIES);
    DoubleVector a = zero, b = zero, c = zero, d = zero;
    for (int i = from; i < to; i += STEP) {
      DoubleVector x = fromArray(SPECIES, values, i);
      a = x.fma(x, a);
      x = fromArray(SPECIES, values, i + LANES);
      b = x.fma(x, b);
      x = fromArray(SPECIES, values, i + 2 * LANES);
      c = x.fma(x, c);
      x = fromArray(SPECIES, values, i + 3 * LANES);
      d = x.fma(x, d);
    }
    zero.add(a).add(b).add(c).add(d).intoArray(laneSums, 0);
  }

  private static void accumulateLanes(double[] values, int count, double[] sums, int offset) {
    for (int i = 0; i < count; i += LANES) {
      DoubleVector x = fromArray(SPECIES, values, i);
      x.fma(x, fromArray(SPECIES, sums, offset + i)).intoArray(sums, offset + i);
    }
  }
}
