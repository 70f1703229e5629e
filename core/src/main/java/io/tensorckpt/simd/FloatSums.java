package io.tensorckpt.simd;

import io.tensorckpt.tensor.DType;
import java.util.Arrays;
import org.jspecify.annotations.Nullable;

/** The float32 sums and the extremes of a batch. */
public final class FloatSums extends FloatAccumulator {

  private static final ThreadLocal<FloatSums> THREAD_LOCAL =
      ThreadLocal.withInitial(FloatSums::new);

  float pivot;
  final short[] shortLanes = new short[6 * LANES];

  public int nonzeroCount;
  public double sum;
  public double squares;
  public float min;
  public float max;

  private @Nullable VectorQ8Sums q8;

  private float knownMagnitude;

  /** Whether the input is one slice of an axis, in which case a first batch is the common case. */
  public boolean isAxisSlice;

  /**
   * Whether the last batch had a zero or a value near an extreme, so that bounds would likely fail
   * again.
   */
  private boolean skipsBounds;

  public static FloatSums getThreadLocal() {
    FloatSums sums = THREAD_LOCAL.get();
    sums.reset();
    sums.skipsBounds = false;
    sums.isAxisSlice = false;
    return sums;
  }

  /**
   * Computes the extremes, and the sums of the deviations from {@code pivot} and of their squares.
   *
   * @param knownMagnitude the magnitude up to which a value is no new extreme. If {@code pivot} is
   *     0, {@link #min} and {@link #max} may be mere bounds within it.
   */
  public void computeStats(Batch batch, int count, float pivot, float knownMagnitude) {
    this.pivot = pivot;
    this.knownMagnitude = knownMagnitude;
    vectorCount = roundDownToGroups(count);
    sum = squares = nonzeroCount = 0;
    min = Float.POSITIVE_INFINITY;
    max = Float.NEGATIVE_INFINITY;
    if (vectorCount > 0
        && !(pivot == 0 && (computeStatsOfHalves(batch) || computeStatsOfQ8(batch)))) {
      computeStatsOfFloats(batch);
    }
    if (vectorCount < count) {
      computeStatsOfTail(batch.getFloats(), count);
    }
    recordMagnitude(pivot == 0 ? squares : Double.POSITIVE_INFINITY, count);
  }

  /**
   * Returns false unless {@code batch} is a full float16 or bfloat16 batch with reliable sums and
   * known extremes.
   */
  private boolean computeStatsOfHalves(Batch batch) {
    if (!isFullHalfBatch(batch)) {
      return false;
    }
    operand = batch.toStoredOperand();
    Arrays.fill(shortLanes, 0, 2 * LANES, (short) 0);
    Arrays.fill(shortLanes, 2 * LANES, 6 * LANES, (short) -1);
    prepareLoops().computeHalfStats(this);
    reduceSums();
    int nonzeros = 0;
    int maxPositive = -1;
    int maxNegative = -1;
    for (int lane = 0; lane < 2 * LANES; lane++) {
      nonzeros += shortLanes[lane];
      maxPositive = Math.max(maxPositive, shortLanes[2 * LANES + lane]);
      maxNegative = Math.max(maxNegative, shortLanes[4 * LANES + lane]);
    }
    // If one sign is absent, that extreme is the value nearest to zero, which only a zero reveals.
    if (!isHalfSumReliable(squares)
        || ((maxPositive | maxNegative) < 0 && nonzeros == vectorCount)) {
      return false;
    }
    nonzeroCount = nonzeros;
    max = decodeMagnitude(maxPositive);
    min = 0 - decodeMagnitude(maxNegative);
    return true;
  }

  /** Returns the value of a 16-bit code without a sign, or 0 for -1. */
  private float decodeMagnitude(int code) {
    int bits = Math.max(code, 0) << Short.SIZE;
    return operand.isFloat16 ? ScalarSums.widenFloat16(bits) : Float.intBitsToFloat(bits);
  }

  private boolean computeStatsOfQ8(Batch batch) {
    if (vectorCount < SimdProvider.BATCH_SIZE || batch.getDtype() != DType.Q8_0) {
      return false;
    }
    q8 = q8 != null ? q8 : new VectorQ8Sums();
    return q8.tryComputeSums(batch.getBytes(), knownMagnitude, this) && tryAddBound(knownMagnitude);
  }

  private void computeStatsOfFloats(Batch batch) {
    operand = batch.toFloatOperand();

    if (pivot == 0
        && operand.floats != null
        && isFullBatch()
        && !skipsBounds
        && computeStatsByBounds()) {
      return;
    }
    prepareLoops().computeStats(this);
    reduceSums();
    for (int lane = 0; lane < LANES; lane++) {
      nonzeroCount += intLanes[lane];
    }
    addExtremesOfLanes();
    // The bound covers a pair of values, so it is too loose for uniformly distributed ones.
    skipsBounds = nonzeroCount < vectorCount || !isWithinExtremes(1.3f * Math.max(-min, max));
  }

  /**
   * Sums decoded values with a faster loop, which only bounds each lane's magnitudes. Returns false
   * if the bounds cannot rule out a zero, or if most lanes may contain a new extreme.
   */
  private boolean computeStatsByBounds() {
    prepareLoops().computeBounds(this);
    reduceSums();
    int smallest = Integer.MAX_VALUE;
    for (int lane = 0; lane < LANES; lane++) {
      smallest = Math.min(smallest, intLanes[lane]);
    }
    boolean hasExtremes = smallest > 0 && tryFindExtremes();
    nonzeroCount = hasExtremes ? vectorCount : 0;
    return hasExtremes;
  }

  private void reduceSums() {

    sum = sumSlots(0);
    squares = sumSlots(1);
  }

  /**
   * Finds the extremes from the lanes' bounds, or returns false if most lanes need a search. A
   * vector loop handles that case, but not the rare ones: with few calls it would stay uncompiled.
   */
  private boolean tryFindExtremes() {
    int candidateLaneCount = 0;
    for (int lane = 0; lane < LANES; lane++) {
      candidateLaneCount += isWithinExtremes(decodeBound(lane)) ? 0 : 1;
    }
    boolean isFirstBatch = knownMagnitude == Float.NEGATIVE_INFINITY && !isAxisSlice;
    if (2 * candidateLaneCount > LANES && !isFirstBatch) {
      return false;
    }
    for (int lane = 0; lane < LANES; lane++) {
      if (!tryAddBound(decodeBound(lane))) {
        for (int i = lane; i < vectorCount; i += LANES) {
          addExtreme(operand.getFloat(i));
        }
      }
    }
    return true;
  }

  /**
   * The lanes hold the minimum and maximum bit pattern, and the maximum with the sign bit flipped.
   */
  private void addExtremesOfLanes() {
    int lowest = Integer.MAX_VALUE;
    int highest = Integer.MIN_VALUE;
    int maxSignFlipped = Integer.MIN_VALUE;
    for (int lane = 0; lane < LANES; lane++) {
      lowest = Math.min(lowest, intLanes[LANES + lane]);
      highest = Math.max(highest, intLanes[2 * LANES + lane]);
      maxSignFlipped = Math.max(maxSignFlipped, intLanes[3 * LANES + lane]);
    }
    addExtreme(Float.intBitsToFloat(lowest));
    addExtreme(Float.intBitsToFloat(highest));
    addExtreme(-Float.intBitsToFloat(maxSignFlipped));
  }

  /**
   * Returns a magnitude. The lane holds a square that may have been rounded down or underflowed.
   */
  private float decodeBound(int lane) {
    float square = Float.intBitsToFloat(intLanes[LANES + lane]);
    return (float) Math.sqrt(square * (1 + 1e-6) + MIN_RELIABLE_SUM_OF_SQUARES);
  }

  private boolean isWithinExtremes(float magnitude) {
    return magnitude <= knownMagnitude && knownMagnitude > 0;
  }

  /** Adds {@code magnitude} as a bound, or returns false if it may be a new extreme. */
  private boolean tryAddBound(float magnitude) {
    if (isWithinExtremes(magnitude)) {
      addExtreme(-magnitude);
      addExtreme(magnitude);
    }
    return isWithinExtremes(magnitude);
  }

  // A rarely taken branch is much faster than Math.min, which must check for NaN.
  private void addExtreme(float value) {
    if (value < min) {
      min = value;
    }
    if (value > max) {
      max = value;
    }
  }

  private void computeStatsOfTail(float[] values, int count) {
    double center = pivot;
    double total = 0;
    double totalSquares = 0;
    int tailNonzeroCount = 0;
    for (int i = vectorCount; i < count; i++) {
      float value = values[i];
      addExtreme(value);
      tailNonzeroCount += countNonzero(value);
      double distance = value - center;
      total += distance;
      totalSquares += distance * distance;
    }
    nonzeroCount += tailNonzeroCount;
    sum += total;
    squares += totalSquares;
  }
}
