package io.tensorckpt.simd;

/** The inner loops of a {@link FloatAccumulator}. Both implementations give bit-identical sums. */
interface SumLoops {
  void computeHalfStats(FloatSums state);

  void computeStats(FloatSums state);

  void computeBounds(FloatSums state);

  void compareHalves(FloatPairSums state);

  void compare(FloatPairSums state);

  void sumProducts(FloatPairSums state);
}
