package io.tensorckpt.simd;

import io.tensorckpt.tensor.DType;

/**
 * The state of one float32 pass over a batch. The pass checks no element: NaN, infinity, overflow
 * and underflow all show in the sums, and the caller then repeats the batch in float64.
 */
public abstract sealed class FloatAccumulator permits FloatSums, FloatPairSums {
  /** Below this, float32 squares may have lost more than a rounding error to underflow. */
  public static final double MIN_RELIABLE_SUM_OF_SQUARES = 1e-26;

  /** A sum of float16 squares below this includes no NaN or infinity. */
  private static final double FLOAT16_NONFINITE_THRESHOLD = 0x1p32;

  /**
   * A float16 batch whose mean square is below this has many subnormals. The fast widening
   * multiplies those as float32 subnormals, at over 100 cycles each on an Intel processor.
   */
  private static final double SUBNORMAL_THRESHOLD = 0x1p-16;

  static final int LANES = SimdProvider.getInstance().getFloatLaneCount();

  /** The number of elements that are summed in float32 before the sums are stored in a slot. */
  static final int GROUP_SIZE = 32 * LANES;

  /**
   * The floats in {@link #floatLanes} that each of up to three sums occupies: a vector per group.
   */
  static final int SUM_STRIDE = SimdProvider.MAX_BATCH_SIZE / 32;

  // The arguments and the accumulators of a loop, which processes the first vectorCount elements.
  BatchOperand operand = BatchOperand.EMPTY;
  int vectorCount;
  int slotEnd;
  final float[] floatLanes = new float[3 * SUM_STRIDE];
  final int[] intLanes = new int[4 * LANES];

  /**
   * Whether the last batch was below {@link #SUBNORMAL_THRESHOLD}, as the next then probably is.
   */
  public boolean wasLastBatchTiny;

  private final SumLoops scalarLoops = new ScalarSums();

  /** Returns the loops, with no slot in use. */
  SumLoops prepareLoops() {
    slotEnd = 0;
    return SimdProvider.getInstance().selectSumLoops(scalarLoops);
  }

  static int roundDownToGroups(int count) {
    return LANES > 0 ? count / GROUP_SIZE * GROUP_SIZE : 0;
  }

  /** Returns 1 if {@code value} is not zero, else 0, without a branch. */
  static int countNonzero(float value) {
    return -(Float.floatToRawIntBits(value) & Integer.MAX_VALUE) >>> 31;
  }

  /** The choice of loop affects rounding, so it must not depend on another tensor's batches. */
  void reset() {
    wasLastBatchTiny = false;
  }

  void recordMagnitude(double squares, int count) {
    wasLastBatchTiny = squares < count * SUBNORMAL_THRESHOLD;
  }

  /** Returns whether a loop's input, which is not empty, is a multiple of the batch size. */
  boolean isFullBatch() {
    return vectorCount % SimdProvider.BATCH_SIZE == 0;
  }

  boolean isFullHalfBatch(Batch batch) {
    return isFullBatch()
        && (batch.getDtype() == DType.FLOAT16
            ? !wasLastBatchTiny
            : batch.getDtype() == DType.BFLOAT16);
  }

  /** Returns false if {@code squares} shows that a float16 loop has read a NaN or an infinity. */
  boolean isHalfSumReliable(double squares) {
    return !operand.isFloat16 || squares < FLOAT16_NONFINITE_THRESHOLD;
  }

  int allocateSlot() {
    slotEnd += LANES;
    return slotEnd - LANES;
  }

  /** Returns the total of the sum with index {@code sumIndex}, over the last loop's slots. */
  double sumSlots(int sumIndex) {
    float[] sums = floatLanes;
    double total = 0;
    for (int i = sumIndex * SUM_STRIDE, end = i + slotEnd; i < end; i += 4) {
      total += (sums[i] + sums[i + 1]) + (sums[i + 2] + sums[i + 3]);
    }
    return total;
  }
}
