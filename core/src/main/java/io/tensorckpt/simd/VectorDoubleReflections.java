package io.tensorckpt.simd;

import static jdk.incubator.vector.DoubleVector.broadcast;
import static jdk.incubator.vector.DoubleVector.fromArray;

import io.tensorckpt.checkpoint.pair.Step;
import jdk.incubator.vector.DoubleVector;
import jdk.incubator.vector.VectorSpecies;

/** The vector form of {@link ReflectionLoop} for float64 rows. */
final class VectorDoubleReflections extends ReflectionLoop<double[]> {
  private static final VectorSpecies<Double> SPECIES = DoubleVector.SPECIES_PREFERRED;
  private static final int LANES = SPECIES.length();

  private final double[] laneSums = new double[2 * LANES];

  private VectorDoubleReflections() {
    super(new DoubleArithmetic(1));
  }

  static ReflectionLoop<double[]> create() {
    return new VectorDoubleReflections();
  }

  @Override
  int processLeadingColumns(Step<double[]> step, int row, double[] upper, double[] lower) {
    double[] v = step.v(), w = step.w(), reflector = step.reflector(), product = step.product();
    int count = row & -LANES;
    DoubleVector v0 = broadcast(SPECIES, -v[row]), v1 = broadcast(SPECIES, -v[row + 1]);
    DoubleVector w0 = broadcast(SPECIES, -w[row]), w1 = broadcast(SPECIES, -w[row + 1]);
    DoubleVector weight0 = broadcast(SPECIES, reflector[row]);
    DoubleVector weight1 = broadcast(SPECIES, reflector[row + 1]);
    DoubleVector zero = DoubleVector.zero(SPECIES), sum0 = zero, sum1 = zero;
    for (int i = 0; i < count; i += LANES) {
      DoubleVector vs = fromArray(SPECIES, v, i), ws = fromArray(SPECIES, w, i);
      DoubleVector a0 = v0.fma(ws, w0.fma(vs, fromArray(SPECIES, upper, i)));
      DoubleVector a1 = v1.fma(ws, w1.fma(vs, fromArray(SPECIES, lower, i)));
      a0.intoArray(upper, i);
      a1.intoArray(lower, i);
      DoubleVector reflected = fromArray(SPECIES, reflector, i);
      sum0 = a0.fma(reflected, sum0);
      sum1 = a1.fma(reflected, sum1);
      a1.fma(weight1, a0.fma(weight0, fromArray(SPECIES, product, i))).intoArray(product, i);
    }
    zero.add(sum0).intoArray(laneSums, 0);
    zero.add(sum1).intoArray(laneSums, LANES);
    for (int lane = 0; lane < LANES; lane++) {
      upperSum += laneSums[lane];
      lowerSum += laneSums[LANES + lane];
    }
    return count;
  }
}
