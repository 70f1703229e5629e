package io.tensorckpt.simd;

import jdk.incubator.vector.FloatVector;
import jdk.incubator.vector.VectorSpecies;

/** The vector loop of {@link SignedSums}. */
final class VectorSignedSums {
  private static final VectorSpecies<Float> FLOATS = FloatVector.SPECIES_PREFERRED;

  static final NonInlinedCall<SignedSums> LOOP = new NonInlinedCall<>(VectorSignedSums::addRanges);

  private VectorSignedSums() {}

  private static void addRanges(SignedSums state) {
    float[] values = state.values;
    float[] signs = state.signs;
    float[] sums = state.sums;
    int[] ranges = state.ranges;
    for (int rangeIndex = 0; rangeIndex < state.rangeEnd; rangeIndex += SignedSums.INTS_PER_RANGE) {
      int valueOffset = ranges[rangeIndex];
      int signOffset = ranges[rangeIndex + 1];
      int sumOffset = ranges[rangeIndex + 2];
      int bound = FLOATS.loopBound(ranges[rangeIndex + 3]);
      for (int i = 0; i < bound; i += FLOATS.length()) {
        FloatVector.fromArray(FLOATS, values, valueOffset + i)
            .fma(
                FloatVector.fromArray(FLOATS, signs, signOffset + i),
                FloatVector.fromArray(FLOATS, sums, sumOffset + i))
            .intoArray(sums, sumOffset + i);
      }
      if (bound < ranges[rangeIndex + 3]) {
        state.addRange(bound, rangeIndex);
      }
    }
  }
}
