package io.tensorckpt.simd;

/** The counterpart of {@link FloatAccumulator} for dtypes that do not fit float32. */
abstract sealed class DoubleAccumulator permits DoubleSums, DoublePairSums {
  static final int LANES = SimdProvider.getInstance().getDoubleLaneCount();

  // The arguments and the accumulators of a vector loop.
  public BatchOperand operand = BatchOperand.EMPTY;
  int vectorCount;
  final double[] lanes = new double[6 * LANES];

  static int roundDownToVectors(int count) {
    return count & -LANES;
  }

  double sumLanes(int accumulator) {
    double total = 0;
    for (int lane = 0; lane < LANES; lane++) {
      total += lanes[accumulator * LANES + lane];
    }
    return total;
  }
}
