package io.tensorckpt.simd;

import static jdk.incubator.vector.VectorOperators.ASHR;
import static jdk.incubator.vector.VectorOperators.I2F;
import static jdk.incubator.vector.VectorOperators.LSHL;
import static jdk.incubator.vector.VectorOperators.LSHR;

import io.tensorckpt.tensor.CodeTable;
import io.tensorckpt.tensor.DType;
import java.nio.ByteBuffer;
import jdk.incubator.vector.ByteVector;
import jdk.incubator.vector.FloatVector;
import jdk.incubator.vector.IntVector;
import jdk.incubator.vector.ShortVector;
import jdk.incubator.vector.VectorSpecies;

/**
 * Sums a full q8_0 batch without decoding it, one block per vector: codes are added as integers and
 * scaled afterwards. It finds no extremes, so it accepts only a batch whose scales are too small
 * for a new one, as nearly all are. With vectors over 256 bits, decoding is as fast.
 */
final class VectorQ8Sums {
  private static final VectorSpecies<Byte> BYTES = ByteVector.SPECIES_PREFERRED;
  private static final VectorSpecies<Float> FLOATS = FloatVector.SPECIES_PREFERRED;
  private static final int BLOCK_BYTES = DType.Q8_0.unitBytes();
  private static final int BLOCK_COUNT = SimdProvider.BATCH_SIZE / DType.Q8_0.unitElements();
  private static final int BLOCKS_PER_GROUP = 32;
  private static final float[] FLOAT16 = CodeTable.of(DType.FLOAT16);
  private static final NonInlinedCall<VectorQ8Sums> LOOP =
      new NonInlinedCall<>(VectorQ8Sums::sumGroup);

  private final byte[] blocks = new byte[BLOCK_COUNT * BLOCK_BYTES];
  private final float[] scales = new float[BLOCK_COUNT];
  private final float[] sums = new float[2 * FLOATS.length()];
  private final short[] counts = new short[BYTES.length() / 2];
  private int firstBlock;

  /**
   * Sets the sum, squares and nonzero count of {@code state}, or returns false if the batch is
   * unsupported.
   *
   * @param knownMagnitude the magnitude up to which a value is no new extreme
   */
  boolean tryComputeSums(ByteBuffer stored, float knownMagnitude, FloatSums state) {
    if (BYTES.length() != DType.Q8_0.unitElements() || !tryLoadScales(stored, knownMagnitude)) {
      return false;
    }
    stored.get(blocks);
    state.sum = state.squares = state.nonzeroCount = 0;
    for (firstBlock = 0; firstBlock < BLOCK_COUNT; firstBlock += BLOCKS_PER_GROUP) {
      LOOP.run(this);
      for (int lane = 0; lane < FLOATS.length(); lane++) {
        state.sum += sums[lane];
        state.squares += sums[FLOATS.length() + lane];
        state.nonzeroCount += counts[2 * lane] + counts[2 * lane + 1];
      }
    }
    return true;
  }

  /**
   * Returns false for a scale that is too large, or that is 0, which would miscount nonzero codes.
   */
  private boolean tryLoadScales(ByteBuffer stored, float knownMagnitude) {
    float maxScale = knownMagnitude / 128;
    for (int block = 0, offset = stored.position();
        block < BLOCK_COUNT;
        block++, offset += BLOCK_BYTES) {
      float scale = FLOAT16[stored.getChar(offset)];
      if (!(Math.abs(scale) <= maxScale) || scale == 0) {
        return false;
      }
      scales[block] = scale;
    }
    return true;
  }

  private void sumGroup() {
    FloatVector sum = FloatVector.zero(FLOATS);
    FloatVector squares = sum;
    ShortVector nonzeroCount = ShortVector.zero(ShortVector.SPECIES_PREFERRED);
    for (int block = firstBlock; block < firstBlock + BLOCKS_PER_GROUP; block++) {
      FloatVector scale = FloatVector.broadcast(FLOATS, scales[block]);
      ShortVector pairs =
          ByteVector.fromArray(BYTES, blocks, block * BLOCK_BYTES + 2).reinterpretAsShorts();
      ShortVector odd = pairs.lanewise(ASHR, 8);
      ShortVector even = pairs.lanewise(LSHL, 8).lanewise(ASHR, 8);
      ShortVector oddSquares = odd.mul(odd);
      ShortVector evenSquares = even.mul(even);
      nonzeroCount = oddSquares.min((short) 1).add(evenSquares.min((short) 1)).add(nonzeroCount);
      IntVector pairSums = odd.add(even).reinterpretAsInts();
      IntVector quadSums = pairSums.add(pairSums.lanewise(LSHL, 16)).lanewise(ASHR, 16);
      IntVector pairSquares = oddSquares.add(evenSquares).reinterpretAsInts();
      IntVector quadSquares = pairSquares.lanewise(LSHR, 16).add(pairSquares.and(0xFFFF));
      sum = ((FloatVector) quadSums.convert(I2F, 0)).fma(scale, sum);
      squares = ((FloatVector) quadSquares.convert(I2F, 0)).fma(scale.mul(scale), squares);
    }
    sum.intoArray(sums, 0);
    squares.intoArray(sums, FLOATS.length());
    nonzeroCount.intoArray(counts, 0);
  }
}
