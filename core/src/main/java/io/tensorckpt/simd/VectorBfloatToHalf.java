package io.tensorckpt.simd;

import jdk.incubator.vector.ShortVector;
import jdk.incubator.vector.VectorOperators;
import jdk.incubator.vector.VectorSpecies;

/** Within float16's normal range, a bfloat16 needs only a new bias and a shift. */
final class VectorBfloatToHalf {
  private static final VectorSpecies<Short> SHORTS = ShortVector.SPECIES_PREFERRED;
  static final int LANES = SHORTS.length();

  private static final short REBIAS = (127 - 15) << 7;
  private static final short MIN_NORMAL = (127 - 14) << 7;
  private static final short MAX_NORMAL = ((127 + 16) << 7) - 1;

  private VectorBfloatToHalf() {}

  /**
   * Returns the index of the tail, or of the first vector with a value outside the normal range.
   */
  static int convertNormalPrefix(short[] source, short[] target, int start, int end) {
    int i = start;
    for (; i <= end - LANES; i += LANES) {
      ShortVector bits = ShortVector.fromArray(SHORTS, source, i);
      ShortVector magnitude = bits.and(Short.MAX_VALUE);
      if (magnitude
          .max(MIN_NORMAL)
          .min(MAX_NORMAL)
          .compare(VectorOperators.NE, magnitude)
          .anyTrue()) {
        break;
      }
      ShortVector half = magnitude.sub(REBIAS).lanewise(VectorOperators.LSHL, 3);
      half.or(bits.and(Short.MIN_VALUE)).intoArray(target, i);
    }
    return i;
  }
}
