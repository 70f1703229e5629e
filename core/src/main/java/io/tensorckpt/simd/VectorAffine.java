package io.tensorckpt.simd;

import jdk.incubator.vector.FloatVector;
import jdk.incubator.vector.VectorSpecies;

/** The vector loop of {@link AffineLoop}. */
final class VectorAffine {
  private static final VectorSpecies<Float> FLOATS = FloatVector.SPECIES_PREFERRED;
  static final int LANES = FLOATS.length();
  static final NonInlinedCall<AffineLoop> LOOP =
      new NonInlinedCall<>(VectorAffine::transformBlocks);

  private VectorAffine() {}

  private static void transformBlocks(AffineLoop state) {
    float[] values = state.values;
    int end = state.start + state.blockCount * state.width;
    int width = state.width;
    int block = state.firstBlock;
    // One loop covers all blocks, since the setup of a loop per block would dominate.
    for (int i = state.start, blockEnd = i + width; i < end; i += LANES) {
      if (i == blockEnd) {
        block++;
        blockEnd += width;
      }
      FloatVector.fromArray(FLOATS, values, i)
          .sub(FloatVector.broadcast(FLOATS, state.zeroPoints[block]))
          .mul(FloatVector.broadcast(FLOATS, state.scales[block]))
          .add(FloatVector.broadcast(FLOATS, state.offsets[block]))
          .intoArray(values, i);
    }
  }
}
