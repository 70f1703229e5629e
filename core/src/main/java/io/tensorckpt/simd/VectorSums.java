package io.tensorckpt.simd;

import static io.tensorckpt.simd.VectorDecoding.loadAsDoubles;
import static jdk.incubator.vector.VectorOperators.ADD;
import static jdk.incubator.vector.VectorOperators.LSHR;
import static jdk.incubator.vector.VectorOperators.XOR;

import java.util.Arrays;
import java.util.Objects;
import jdk.incubator.vector.DoubleVector;
import jdk.incubator.vector.FloatVector;
import jdk.incubator.vector.IntVector;
import jdk.incubator.vector.LongVector;
import jdk.incubator.vector.VectorSpecies;

/**
 * The vector loops of a {@link FloatAccumulator}.
 *
 * <p>A float32 sum adds 32 terms, and then four such sums, before it becomes a double, which bounds
 * its error. Accumulators are stored in arrays between groups, and inside a loop are never the
 * receiver of a call, since JDK 17 would box them.
 */
final class VectorSums implements SumLoops {
  private static final VectorSpecies<Float> FLOATS = FloatVector.SPECIES_PREFERRED;
  private static final VectorSpecies<Integer> INTS = IntVector.SPECIES_PREFERRED;

  private static final int LANES = FloatAccumulator.LANES;
  private static final int GROUP_SIZE = FloatAccumulator.GROUP_SIZE;
  private static final int SUM_STRIDE = FloatAccumulator.SUM_STRIDE;

  static final SumLoops LOOPS = new VectorSums();

  static final NonInlinedCall<FloatSums> COMPUTE_STATS =
      new NonInlinedCall<>(VectorSums::computeStatsLoop);
  static final NonInlinedCall<FloatSums> COMPUTE_BOUNDS =
      new NonInlinedCall<>(VectorSums::computeBoundsLoop);
  static final NonInlinedCall<FloatPairSums> COMPARE =
      new NonInlinedCall<>(VectorSums::compareLoop);
  static final NonInlinedCall<FloatPairSums> SUM_PRODUCTS =
      new NonInlinedCall<>(VectorSums::sumProductsLoop);
  static final NonInlinedCall<FloatPairSums> COUNT_EXCEEDING =
      new NonInlinedCall<>(VectorSums::countExceeding);

  private VectorSums() {}

  @Override
  public void computeHalfStats(FloatSums state) {
    VectorHalfSums.COMPUTE_STATS.run(state);
  }

  @Override
  public void computeStats(FloatSums state) {
    COMPUTE_STATS.run(state);
  }

  @Override
  public void computeBounds(FloatSums state) {
    COMPUTE_BOUNDS.run(state);
  }

  @Override
  public void compareHalves(FloatPairSums state) {
    (state.operand.isFloat16 ? VectorHalfSums.COMPARE_FLOAT16 : VectorHalfSums.COMPARE_BFLOAT16)
        .run(state);
  }

  @Override
  public void compare(FloatPairSums state) {
    COMPARE.run(state);
  }

  @Override
  public void sumProducts(FloatPairSums state) {
    SUM_PRODUCTS.run(state);
  }

  /**
   * Also stores each lane's nonzero count and extremes. The extremes are bit patterns, because an
   * integer maximum is one instruction and a float maximum is several.
   */
  private static void computeStatsLoop(FloatSums state) {
    float[] values = state.operand.floats;
    Object view = VectorBuffer.createView(state.operand.block.slice());
    float[] sums = state.floatLanes;
    int[] ints = state.intLanes;
    FloatVector pivot = FloatVector.broadcast(FLOATS, state.pivot);
    Arrays.fill(ints, 0, LANES, 0);
    Arrays.fill(ints, LANES, 2 * LANES, Integer.MAX_VALUE);
    Arrays.fill(ints, 2 * LANES, 4 * LANES, Integer.MIN_VALUE);
    for (int offset = 0, bound = state.vectorCount; offset < bound; offset += GROUP_SIZE) {
      FloatVector sum = FloatVector.zero(FLOATS);
      FloatVector squares = sum;
      IntVector nonzeroCount = IntVector.fromArray(INTS, ints, 0);
      IntVector low = IntVector.fromArray(INTS, ints, LANES);
      IntVector high = IntVector.fromArray(INTS, ints, 2 * LANES);
      IntVector maxSignFlipped = IntVector.fromArray(INTS, ints, 3 * LANES);
      for (int i = 0; i < GROUP_SIZE; i += LANES) {
        FloatVector x =
            values == null
                ? VectorBuffer.loadInts(view, Float.BYTES * (offset + i)).reinterpretAsFloats()
                : FloatVector.fromArray(FLOATS, values, offset + i);
        IntVector bits = x.reinterpretAsInts();
        nonzeroCount = bits.and(Integer.MAX_VALUE).min(1).add(nonzeroCount);
        low = bits.min(low);
        high = bits.max(high);
        maxSignFlipped = bits.lanewise(XOR, Integer.MIN_VALUE).max(maxSignFlipped);
        FloatVector distance = x.sub(pivot);
        sum = distance.add(sum);
        squares = distance.mul(distance).add(squares);
      }
      int slot = state.allocateSlot();
      sum.intoArray(sums, slot);
      squares.intoArray(sums, slot + SUM_STRIDE);
      nonzeroCount.intoArray(ints, 0);
      low.intoArray(ints, LANES);
      high.intoArray(ints, 2 * LANES);
      maxSignFlipped.intoArray(ints, 3 * LANES);
    }
  }

  /**
   * Sums a full decoded batch with pivot 0, in half the instructions. For each lane's pairs of
   * values it stores the minimum product magnitude, which reveals a zero, and the maximum sum of
   * squares.
   */
  private static void computeBoundsLoop(FloatSums state) {
    float[] values = Objects.requireNonNull(state.operand.floats);
    float[] sums = state.floatLanes;
    int[] ints = state.intLanes;
    Arrays.fill(ints, 0, LANES, Integer.MAX_VALUE);
    Arrays.fill(ints, LANES, 2 * LANES, 0);
    for (int offset = 0, bound = state.vectorCount; offset < bound; offset += 2 * GROUP_SIZE) {
      FloatVector sum = FloatVector.zero(FLOATS);
      FloatVector squares = sum;
      IntVector smallest = IntVector.fromArray(INTS, ints, 0);
      IntVector largest = IntVector.fromArray(INTS, ints, LANES);
      for (int i = 0; i < 2 * GROUP_SIZE; i += 2 * LANES) {
        FloatVector x = FloatVector.fromArray(FLOATS, values, offset + i);
        FloatVector y = FloatVector.fromArray(FLOATS, values, offset + i + LANES);
        FloatVector pairSquares = x.fma(x, y.mul(y));
        smallest = x.mul(y).reinterpretAsInts().and(Integer.MAX_VALUE).min(smallest);
        largest = pairSquares.reinterpretAsInts().max(largest);
        sum = x.add(y).add(sum);
        squares = pairSquares.add(squares);
      }
      int slot = state.allocateSlot();
      sum.intoArray(sums, slot);
      squares.intoArray(sums, slot + SUM_STRIDE);
      smallest.intoArray(ints, 0);
      largest.intoArray(ints, LANES);
    }
  }

  private static void compareLoop(FloatPairSums state) {
    float[] values = state.operand.floats;
    float[] base = state.base.floats;
    Object view = VectorBuffer.createView(state.operand.block.slice());
    Object baseView = VectorBuffer.createView(state.base.block.slice());
    float[] sums = state.floatLanes;
    int[] ints = state.intLanes;
    for (int offset = 0, bound = state.vectorCount; offset < bound; offset += GROUP_SIZE) {
      FloatVector xx = FloatVector.zero(FLOATS);
      FloatVector bb = xx;
      FloatVector dd = xx;
      IntVector changed = IntVector.fromArray(INTS, ints, 0);
      IntVector largest = IntVector.fromArray(INTS, ints, LANES);
      for (int i = 0; i < GROUP_SIZE; i += LANES) {
        int byteOffset = Float.BYTES * (offset + i);
        FloatVector x =
            values == null
                ? VectorBuffer.loadInts(view, byteOffset).reinterpretAsFloats()
                : FloatVector.fromArray(FLOATS, values, offset + i);
        FloatVector b =
            base == null
                ? VectorBuffer.loadInts(baseView, byteOffset).reinterpretAsFloats()
                : FloatVector.fromArray(FLOATS, base, offset + i);
        FloatVector d = x.sub(b);
        IntVector distanceBits = d.reinterpretAsInts().and(Integer.MAX_VALUE);
        changed = distanceBits.min(1).add(changed);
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

  /** Both operands must be decoded. */
  private static void sumProductsLoop(FloatPairSums state) {
    float[] values = Objects.requireNonNull(state.operand.floats);
    float[] base = Objects.requireNonNull(state.base.floats);
    float[] sums = state.floatLanes;
    for (int offset = 0, bound = state.vectorCount; offset < bound; offset += GROUP_SIZE) {
      FloatVector xb = FloatVector.zero(FLOATS);
      for (int i = offset; i < offset + GROUP_SIZE; i += LANES) {
        xb =
            FloatVector.fromArray(FLOATS, values, i)
                .fma(FloatVector.fromArray(FLOATS, base, i), xb);
      }
      int slot = state.allocateSlot();
      xb.intoArray(sums, slot);
    }
  }

  /**
   * Compares in float64, since differences of rounded weights often equal the tolerance exactly.
   */
  private static void countExceeding(FloatPairSums state) {
    float[] values = Objects.requireNonNull(state.operand.floats);
    float[] base = Objects.requireNonNull(state.base.floats);
    double rtol = state.rtol;
    double atol = state.atol;
    LongVector exceeding = LongVector.zero(LongVector.SPECIES_PREFERRED);
    for (int i = 0, bound = state.vectorCount; i < bound; i += LANES / 2) {
      DoubleVector b = loadAsDoubles(base, i);
      DoubleVector slack = b.abs().mul(rtol).add(atol).sub(loadAsDoubles(values, i).sub(b).abs());
      exceeding = slack.reinterpretAsLongs().lanewise(LSHR, 63).add(exceeding);
    }
    state.exceedingCount = (int) exceeding.reduceLanes(ADD);
  }
}
