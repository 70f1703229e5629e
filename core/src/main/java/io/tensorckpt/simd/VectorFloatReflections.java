package io.tensorckpt.simd;

import static jdk.incubator.vector.FloatVector.broadcast;
import static jdk.incubator.vector.FloatVector.fromArray;

import io.tensorckpt.checkpoint.pair.Step;
import jdk.incubator.vector.FloatVector;
import jdk.incubator.vector.VectorSpecies;

/** The vector form of {@link ReflectionLoop} for float32 rows. */
final class VectorFloatReflections extends ReflectionLoop<float[]> {
  private static final VectorSpecies<Float> SPECIES = FloatVector.SPECIES_PREFERRED;
  private static final int LANES = SPECIES.length();

  private final float[] laneSums = new float[2 * LANES];

  private VectorFloatReflections() {
    super(new FloatArithmetic(1));
  }

  static ReflectionLoop<float[]> create() {
    return new VectorFloatReflections();
  }

  @Override
  int processLeadingColumns(Step<float[]> step, int row, float[] upper, float[] lower) {
    float[] v = step.v(), w = step.w(), reflector = step.reflector(), product = step.product();
    int count = row & -LANES;
    FloatVector v0 = broadcast(SPECIES, -v[row]), v1 = broadcast(SPECIES, -v[row + 1]);
    FloatVector w0 = broadcast(SPECIES, -w[row]), w1 = broadcast(SPECIES, -w[row + 1]);
    FloatVector weight0 = broadcast(SPECIES, reflector[row]);
    FloatVector weight1 = broadcast(SPECIES, reflector[row + 1]);
    FloatVector zero = FloatVector.zero(SPECIES), sum0 = zero, sum1 = zero;
    for (int i = 0; i < count; i += LANES) {
      FloatVector vs = fromArray(SPECIES, v, i), ws = fromArray(SPECIES, w, i);
      FloatVector a0 = v0.fma(ws, w0.fma(vs, fromArray(SPECIES, upper, i)));
      FloatVector a1 = v1.fma(ws, w1.fma(vs, fromArray(SPECIES, lower, i)));
      a0.intoArray(upper, i);
      a1.intoArray(lower, i);
      FloatVector reflected = fromArray(SPECIES, reflector, i);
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
