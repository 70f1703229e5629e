package io.tensorckpt.simd;

import jdk.incubator.vector.DoubleVector;
import jdk.incubator.vector.VectorOperators;
import jdk.incubator.vector.VectorSpecies;

/** The vector loops of a {@link DoubleAccumulator}. */
final class VectorDoubleSums {
  private static final VectorSpecies<Double> DOUBLES = DoubleVector.SPECIES_PREFERRED;

  static final int LANES = DOUBLES.length();

  static final NonInlinedCall<DoubleSums> COMPUTE_STATS =
      new NonInlinedCall<>(VectorDoubleSums::computeStats);
  static final NonInlinedCall<DoublePairSums> COMPARE =
      new NonInlinedCall<>(VectorDoubleSums::compare);

  private VectorDoubleSums() {}

  private static void computeStats(DoubleSums state) {
    double[] values = state.operand.doubles;
    Object view = VectorBuffer.createView(state.operand.block.slice());
    DoubleVector pivot = DoubleVector.broadcast(DOUBLES, state.pivot);
    DoubleVector zero = DoubleVector.zero(DOUBLES);
    DoubleVector one = DoubleVector.broadcast(DOUBLES, 1);
    DoubleVector sum = zero;
    DoubleVector squares = zero;
    DoubleVector zeros = zero;
    DoubleVector low = pivot;
    DoubleVector high = pivot;
    for (int i = 0, bound = state.vectorCount; i < bound; i += LANES) {
      DoubleVector x =
          values == null
              ? VectorBuffer.loadInts(view, Double.BYTES * i).reinterpretAsDoubles()
              : DoubleVector.fromArray(DOUBLES, values, i);
      DoubleVector distance = x.sub(pivot);
      sum = distance.add(sum);
      squares = distance.fma(distance, squares);
      zeros = zero.blend(one, x.eq(zero)).add(zeros);
      low = x.blend(low, x.compare(VectorOperators.GE, low));
      high = x.blend(high, x.lt(high));
    }
    sum.intoArray(state.lanes, 0);
    squares.intoArray(state.lanes, LANES);
    zeros.intoArray(state.lanes, 2 * LANES);
    low.intoArray(state.lanes, 3 * LANES);
    high.intoArray(state.lanes, 4 * LANES);
  }

  private static void compare(DoublePairSums state) {
    double[] values = state.operand.doubles;
    Object view = VectorBuffer.createView(state.operand.block.slice());
    double[] base = state.base.doubles;
    Object baseView = VectorBuffer.createView(state.base.block.slice());
    DoubleVector zero = DoubleVector.zero(DOUBLES);
    DoubleVector one = DoubleVector.broadcast(DOUBLES, 1);
    DoubleVector xx = zero;
    DoubleVector bb = zero;
    DoubleVector dd = zero;
    DoubleVector xb = zero;
    DoubleVector changed = zero;
    DoubleVector largest = zero;
    for (int i = 0, bound = state.vectorCount; i < bound; i += LANES) {
      DoubleVector x =
          values == null
              ? VectorBuffer.loadInts(view, Double.BYTES * i).reinterpretAsDoubles()
              : DoubleVector.fromArray(DOUBLES, values, i);
      DoubleVector b =
          base == null
              ? VectorBuffer.loadInts(baseView, Double.BYTES * i).reinterpretAsDoubles()
              : DoubleVector.fromArray(DOUBLES, base, i);
      DoubleVector distance = x.sub(b).abs();
      xx = x.fma(x, xx);
      bb = b.fma(b, bb);
      dd = distance.fma(distance, dd);
      xb = x.fma(b, xb);
      changed = one.blend(zero, x.eq(b)).add(changed);
      largest = distance.blend(largest, distance.lt(largest));
    }
    xx.intoArray(state.lanes, 0);
    bb.intoArray(state.lanes, LANES);
    dd.intoArray(state.lanes, 2 * LANES);
    xb.intoArray(state.lanes, 3 * LANES);
    changed.intoArray(state.lanes, 4 * LANES);
    largest.intoArray(state.lanes, 5 * LANES);
  }
}
