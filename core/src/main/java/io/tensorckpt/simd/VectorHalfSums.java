package io.tensorckpt.simd;

import static jdk.incubator.vector.VectorOperators.ASHR;
import static jdk.incubator.vector.VectorOperators.LSHL;

import jdk.incubator.vector.FloatVector;
import jdk.incubator.vector.IntVector;
import jdk.incubator.vector.ShortVector;
import jdk.incubator.vector.VectorSpecies;

/**
 * {@link VectorSums} for full batches of stored 16-bit floats, which most weights are. Each int
 * contains two, and separating the odd and even elements is far faster than decoding them in order.
 * A float16 NaN or infinity is read as a finite value of at least 2^16.
 *
 * <p>The widening is repeated in each loop, since JDK 17 would not inline a helper at this depth,
 * and would box its result.
 */
final class VectorHalfSums {
  private static final VectorSpecies<Short> SHORTS = ShortVector.SPECIES_PREFERRED;
  private static final VectorSpecies<Float> FLOATS = FloatVector.SPECIES_PREFERRED;
  private static final VectorSpecies<Integer> INTS = IntVector.SPECIES_PREFERRED;
  private static final int LANES = FLOATS.length();
  private static final int STEP = INTS.vectorByteSize();
  private static final int GROUP_BYTES = 16 * STEP;
  private static final int SUM_STRIDE = FloatAccumulator.SUM_STRIDE;

  // As vector constants, these use less of the JIT's node budget.
  private static final IntVector MAGNITUDE_MASK = IntVector.broadcast(INTS, Integer.MAX_VALUE);
  private static final IntVector HIGH_HALF = IntVector.broadcast(INTS, 0xFFFF0000);
  private static final IntVector ONE = IntVector.broadcast(INTS, 1);
  private static final ShortVector SHORT_MAGNITUDE_MASK =
      ShortVector.broadcast(SHORTS, Short.MAX_VALUE);
  private static final ShortVector SHORT_SIGN = ShortVector.broadcast(SHORTS, Short.MIN_VALUE);
  private static final ShortVector SHORT_ONE = ShortVector.broadcast(SHORTS, (short) 1);

  /** A float16's fields at these bits of a float32 equal its value divided by {@link #SCALE}. */
  private static final IntVector FLOAT16_FIELD_MASK = IntVector.broadcast(INTS, 0x8FFFE000);

  private static final FloatVector SCALE = FloatVector.broadcast(FLOATS, 0x1p112f);

  /**
   * Requires a pivot of 0. Its short lanes hold the nonzero counts, the maximum code, and the
   * maximum code with the sign bit flipped.
   */
  static final NonInlinedCall<FloatSums> COMPUTE_STATS =
      new NonInlinedCall<>(VectorHalfSums::computeStats);

  static final NonInlinedCall<FloatPairSums> COMPARE_BFLOAT16 =
      new NonInlinedCall<>(VectorHalfSums::compareBfloat16);
  static final NonInlinedCall<FloatPairSums> COMPARE_FLOAT16 =
      new NonInlinedCall<>(VectorHalfSums::compareFloat16);

  private VectorHalfSums() {}

  private static void computeStats(FloatSums state) {
    boolean float16 = state.operand.isFloat16;
    IntVector mask = float16 ? FLOAT16_FIELD_MASK : HIGH_HALF;
    Object view = VectorBuffer.createView(state.operand.block.slice());
    float[] sums = state.floatLanes;
    short[] shorts = state.shortLanes;
    for (int offset = 0, bound = state.vectorCount * Short.BYTES;
        offset < bound;
        offset += 2 * GROUP_BYTES) {
      FloatVector sum = FloatVector.zero(FLOATS);
      FloatVector squares = sum;
      ShortVector nonzeroCount = ShortVector.fromArray(SHORTS, shorts, 0);
      ShortVector maxPositive = ShortVector.fromArray(SHORTS, shorts, 2 * LANES);
      ShortVector maxNegative = ShortVector.fromArray(SHORTS, shorts, 4 * LANES);
      for (int i = 0; i < 2 * GROUP_BYTES; i += STEP) {
        IntVector pairs = VectorBuffer.loadInts(view, offset + i);
        ShortVector codes = pairs.reinterpretAsShorts();
        nonzeroCount = codes.and(SHORT_MAGNITUDE_MASK).min(SHORT_ONE).add(nonzeroCount);
        maxPositive = codes.max(maxPositive);
        maxNegative = codes.add(SHORT_SIGN).max(maxNegative);
        IntVector xBits = pairs;
        IntVector yBits = pairs.lanewise(LSHL, 16);
        if (float16) {
          xBits = xBits.lanewise(ASHR, 3);
          yBits = yBits.lanewise(ASHR, 3).and(mask);
        }
        FloatVector x = xBits.and(mask).reinterpretAsFloats();
        FloatVector y = yBits.reinterpretAsFloats();
        if (float16) {
          x = x.mul(SCALE);
          y = y.mul(SCALE);
        }
        sum = x.add(y).add(sum);
        squares = x.fma(x, y.mul(y)).add(squares);
      }
      int slot = state.allocateSlot();
      sum.intoArray(sums, slot);
      squares.intoArray(sums, slot + SUM_STRIDE);
      nonzeroCount.intoArray(shorts, 0);
      maxPositive.intoArray(shorts, 2 * LANES);
      maxNegative.intoArray(shorts, 4 * LANES);
    }
  }

  private static void compareBfloat16(FloatPairSums state) {
    Object view = VectorBuffer.createView(state.operand.block.slice());
    Object baseView = VectorBuffer.createView(state.base.block.slice());
    float[] sums = state.floatLanes;
    int[] ints = state.intLanes;
    for (int offset = 0, bound = state.vectorCount * Short.BYTES;
        offset < bound;
        offset += GROUP_BYTES) {
      FloatVector xx = FloatVector.zero(FLOATS);
      FloatVector bb = xx;
      FloatVector dd = xx;
      IntVector changed = IntVector.fromArray(INTS, ints, 0);
      IntVector largest = IntVector.fromArray(INTS, ints, LANES);
      for (int i = 0; i < GROUP_BYTES; i += STEP) {
        IntVector pairs = VectorBuffer.loadInts(view, offset + i);
        IntVector basePairs = VectorBuffer.loadInts(baseView, offset + i);
        FloatVector x = pairs.and(HIGH_HALF).reinterpretAsFloats();
        FloatVector y = pairs.lanewise(LSHL, 16).reinterpretAsFloats();
        FloatVector b = basePairs.and(HIGH_HALF).reinterpretAsFloats();
        FloatVector c = basePairs.lanewise(LSHL, 16).reinterpretAsFloats();
        FloatVector d = x.sub(b);
        FloatVector e = y.sub(c);
        xx = y.fma(y, x.fma(x, xx));
        bb = c.fma(c, b.fma(b, bb));
        dd = e.fma(e, d.fma(d, dd));
        IntVector dMagnitude = d.reinterpretAsInts().and(MAGNITUDE_MASK);
        IntVector eMagnitude = e.reinterpretAsInts().and(MAGNITUDE_MASK);
        changed = dMagnitude.min(ONE).add(eMagnitude.min(ONE)).add(changed);
        largest = dMagnitude.max(eMagnitude).max(largest);
      }
      int slot = state.allocateSlot();
      xx.intoArray(sums, slot);
      bb.intoArray(sums, slot + SUM_STRIDE);
      dd.intoArray(sums, slot + 2 * SUM_STRIDE);
      changed.intoArray(ints, 0);
      largest.intoArray(ints, LANES);
    }
  }

  /**
   * The odd values, then the even ones: a loop over both is too large for JDK 17 to keep unboxed.
   */
  private static void compareFloat16(FloatPairSums state) {
    Object view = VectorBuffer.createView(state.operand.block.slice());
    Object baseView = VectorBuffer.createView(state.base.block.slice());
    float[] sums = state.floatLanes;
    int[] ints = state.intLanes;
    for (int group = 0, bound = state.vectorCount * Short.BYTES / GROUP_BYTES;
        group < bound;
        group++) {
      int offset = group / 2 * 2 * GROUP_BYTES;
      int shift = group % 2 * Short.SIZE;
      FloatVector xx = FloatVector.zero(FLOATS);
      FloatVector bb = xx;
      FloatVector dd = xx;
      IntVector changed = IntVector.fromArray(INTS, ints, 0);
      IntVector largest = IntVector.fromArray(INTS, ints, LANES);
      for (int i = 0; i < 2 * GROUP_BYTES; i += STEP) {
        IntVector bits = VectorBuffer.loadInts(view, offset + i).lanewise(LSHL, shift);
        IntVector baseBits = VectorBuffer.loadInts(baseView, offset + i).lanewise(LSHL, shift);
        FloatVector x =
            bits.lanewise(ASHR, 3).and(FLOAT16_FIELD_MASK).reinterpretAsFloats().mul(SCALE);
        FloatVector b =
            baseBits.lanewise(ASHR, 3).and(FLOAT16_FIELD_MASK).reinterpretAsFloats().mul(SCALE);
        FloatVector d = x.sub(b);
        IntVector distanceBits = d.reinterpretAsInts().and(MAGNITUDE_MASK);
        changed = distanceBits.min(ONE).add(changed);
        largest = distanceBits.max(largest);
        xx = x.fma(x, xx);
        bb = b.fma(b, bb);
        dd = d.fma(d, dd);
      }
      int slot = state.allocateSlot();
      xx.intoArray(sums, slot);
      bb.intoArray(sums, slot + SUM_STRIDE);
      dd.intoArray(sums, slot + 2 * SUM_STRIDE);
      changed.intoArray(ints, 0);
      largest.intoArray(ints, LANES);
    }
  }
}
