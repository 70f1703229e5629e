package io.tensorckpt.simd;

import static io.tensorckpt.simd.FloatAccumulator.GROUP_SIZE;
import static io.tensorckpt.simd.FloatAccumulator.LANES;
import static io.tensorckpt.simd.FloatAccumulator.SUM_STRIDE;

import java.util.Arrays;
import java.util.Objects;

/**
 * The scalar counterparts of {@link VectorSums} and {@link VectorHalfSums}, for a process that
 * exits before the JIT could compile those. They add each lane in the same order, so results are
 * bit-identical.
 */
final class ScalarSums implements SumLoops {
  private static final int BASE_OFFSET = SimdProvider.MAX_BATCH_SIZE / 2;
  private static final int HIGH_HALF = 0xFFFF0000;

  private final int[] words = new int[2 * BASE_OFFSET];
  private final float[] stored = new float[SimdProvider.MAX_BATCH_SIZE];
  private final float[] storedBase = new float[SimdProvider.MAX_BATCH_SIZE];

  @Override
  public void computeHalfStats(FloatSums state) {
    int[] pairs = words;
    int wordCount = state.vectorCount / 2;
    state.operand.getBytes().asIntBuffer().get(pairs, 0, wordCount);
    boolean float16 = state.operand.isFloat16;
    for (int offset = 0; offset < wordCount; offset += GROUP_SIZE) {
      int slot = state.allocateSlot();
      for (int lane = 0; lane < LANES; lane++) {
        computeLaneStats(pairs, offset + lane, float16, state, slot + lane);
      }
    }
  }

  private static void computeLaneStats(
      int[] pairs, int first, boolean float16, FloatSums state, int slot) {
    float sum = 0;
    float squares = 0;
    int nonzeroCount = 0;
    int maxPositive = state.shortLanes[2 * LANES] << 16;
    int maxNegative = state.shortLanes[4 * LANES] << 16;
    for (int i = first; i < first + GROUP_SIZE; i += LANES) {
      int pair = pairs[i];
      int low = pair << 16;
      // The top bit of each 16-bit half is set if that half is not zero.
      nonzeroCount += Integer.bitCount(((pair & 0x7FFF7FFF) + 0x7FFF7FFF) & 0x80008000);
      maxPositive = Math.max(maxPositive, Math.max(pair, low));
      maxNegative =
          Math.max(maxNegative, Math.max(pair ^ Integer.MIN_VALUE, low ^ Integer.MIN_VALUE));
      float x = float16 ? widenFloat16(pair) : Float.intBitsToFloat(pair & HIGH_HALF);
      float y = float16 ? widenFloat16(low) : Float.intBitsToFloat(low);
      sum = (x + y) + sum;
      squares = Math.fma(x, x, y * y) + squares;
    }
    state.floatLanes[slot] = sum;
    state.floatLanes[slot + SUM_STRIDE] = squares;
    state.shortLanes[0] += (short) nonzeroCount;
    state.shortLanes[2 * LANES] = (short) (maxPositive >> 16);
    state.shortLanes[4 * LANES] = (short) (maxNegative >> 16);
  }

  @Override
  public void computeStats(FloatSums state) {
    float[] values = loadFloats(state.operand, stored, state.vectorCount);
    int nonzeroCount = 0;
    int low = Integer.MAX_VALUE;
    int high = Integer.MIN_VALUE;
    int maxSignFlipped = high;
    for (int offset = 0; offset < state.vectorCount; offset += GROUP_SIZE) {
      int slot = state.allocateSlot();
      for (int lane = 0; lane < LANES; lane++) {
        float sum = 0;
        float squares = 0;
        for (int i = offset + lane; i < offset + GROUP_SIZE; i += LANES) {
          int bits = Float.floatToRawIntBits(values[i]);
          nonzeroCount += FloatAccumulator.countNonzero(values[i]);
          low = Math.min(low, bits);
          high = Math.max(high, bits);
          maxSignFlipped = Math.max(maxSignFlipped, bits ^ Integer.MIN_VALUE);
          float distance = values[i] - state.pivot;
          sum += distance;
          squares += distance * distance;
        }
        state.floatLanes[slot + lane] = sum;
        state.floatLanes[slot + SUM_STRIDE + lane] = squares;
      }
    }
    Arrays.fill(state.intLanes, 0, LANES, 0);
    state.intLanes[0] = nonzeroCount;
    Arrays.fill(state.intLanes, LANES, 2 * LANES, low);
    Arrays.fill(state.intLanes, 2 * LANES, 3 * LANES, high);
    Arrays.fill(state.intLanes, 3 * LANES, 4 * LANES, maxSignFlipped);
  }

  @Override
  public void computeBounds(FloatSums state) {
    float[] values = Objects.requireNonNull(state.operand.floats);
    int[] ints = state.intLanes;
    Arrays.fill(ints, 0, LANES, Integer.MAX_VALUE);
    Arrays.fill(ints, LANES, 2 * LANES, 0);
    for (int offset = 0; offset < state.vectorCount; offset += 2 * GROUP_SIZE) {
      int slot = state.allocateSlot();
      for (int lane = 0; lane < LANES; lane++) {
        float sum = 0;
        float squares = 0;
        int smallest = ints[lane];
        int largest = ints[LANES + lane];
        for (int i = offset + lane; i < offset + 2 * GROUP_SIZE; i += 2 * LANES) {
          float x = values[i];
          float y = values[i + LANES];
          float both = Math.fma(x, x, y * y);
          smallest = Math.min(smallest, getMagnitudeBits(x * y));
          largest = Math.max(largest, Float.floatToRawIntBits(both));
          sum = (x + y) + sum;
          squares += both;
        }
        state.floatLanes[slot + lane] = sum;
        state.floatLanes[slot + SUM_STRIDE + lane] = squares;
        ints[lane] = smallest;
        ints[LANES + lane] = largest;
      }
    }
  }

  @Override
  public void compareHalves(FloatPairSums state) {
    int[] pairs = words;
    int wordCount = state.vectorCount / 2;
    state.operand.getBytes().asIntBuffer().get(pairs, 0, wordCount);
    state.base.getBytes().asIntBuffer().get(pairs, BASE_OFFSET, wordCount);
    if (state.operand.isFloat16) {
      for (int i = 0; i < wordCount; i++) {
        int odd = i + i / GROUP_SIZE * GROUP_SIZE;
        stored[odd] = widenFloat16(pairs[i]);
        stored[odd + GROUP_SIZE] = widenFloat16(pairs[i] << 16);
        storedBase[odd] = widenFloat16(pairs[BASE_OFFSET + i]);
        storedBase[odd + GROUP_SIZE] = widenFloat16(pairs[BASE_OFFSET + i] << 16);
      }
      compare(stored, storedBase, state);
      return;
    }
    for (int offset = 0; offset < wordCount; offset += GROUP_SIZE / 2) {
      int slot = state.allocateSlot();
      for (int lane = 0; lane < LANES; lane++) {
        compareBfloat16Lane(pairs, offset + lane, state, slot + lane);
      }
    }
  }

  private static void compareBfloat16Lane(int[] pairs, int first, FloatPairSums state, int slot) {
    float xx = 0;
    float bb = 0;
    float dd = 0;
    int changed = 0;
    int largest = state.intLanes[LANES];
    for (int i = first; i < first + GROUP_SIZE / 2; i += LANES) {
      float x = Float.intBitsToFloat(pairs[i] & HIGH_HALF);
      float y = Float.intBitsToFloat(pairs[i] << 16);
      float b = Float.intBitsToFloat(pairs[BASE_OFFSET + i] & HIGH_HALF);
      float c = Float.intBitsToFloat(pairs[BASE_OFFSET + i] << 16);
      float d = x - b;
      float e = y - c;
      xx = Math.fma(y, y, Math.fma(x, x, xx));
      bb = Math.fma(c, c, Math.fma(b, b, bb));
      dd = Math.fma(e, e, Math.fma(d, d, dd));
      changed += FloatAccumulator.countNonzero(d) + FloatAccumulator.countNonzero(e);
      largest = Math.max(largest, Math.max(getMagnitudeBits(d), getMagnitudeBits(e)));
    }
    storeLane(state, slot, xx, bb, dd, changed, largest);
  }

  @Override
  public void compare(FloatPairSums state) {
    compare(
        loadFloats(state.operand, stored, state.vectorCount),
        loadFloats(state.base, storedBase, state.vectorCount),
        state);
  }

  private static void compare(float[] values, float[] base, FloatPairSums state) {
    for (int offset = 0; offset < state.vectorCount; offset += GROUP_SIZE) {
      int slot = state.allocateSlot();
      for (int lane = 0; lane < LANES; lane++) {
        float xx = 0;
        float bb = 0;
        float dd = 0;
        int changed = 0;
        int largest = state.intLanes[LANES];
        for (int i = offset + lane; i < offset + GROUP_SIZE; i += LANES) {
          float d = values[i] - base[i];
          xx = Math.fma(values[i], values[i], xx);
          bb = Math.fma(base[i], base[i], bb);
          dd = Math.fma(d, d, dd);
          changed += FloatAccumulator.countNonzero(d);
          largest = Math.max(largest, getMagnitudeBits(d));
        }
        storeLane(state, slot + lane, xx, bb, dd, changed, largest);
      }
    }
  }

  @Override
  public void sumProducts(FloatPairSums state) {
    float[] values = Objects.requireNonNull(state.operand.floats);
    float[] base = Objects.requireNonNull(state.base.floats);
    for (int offset = 0; offset < state.vectorCount; offset += GROUP_SIZE) {
      int slot = state.allocateSlot();
      for (int lane = 0; lane < LANES; lane++) {
        float xb = 0;
        for (int i = offset + lane; i < offset + GROUP_SIZE; i += LANES) {
          xb = Math.fma(values[i], base[i], xb);
        }
        state.floatLanes[slot + lane] = xb;
      }
    }
  }

  private static void storeLane(
      FloatPairSums state, int slot, float xx, float bb, float dd, int changed, int largest) {
    state.floatLanes[slot] = xx;
    state.floatLanes[slot + SUM_STRIDE] = bb;
    state.floatLanes[slot + 2 * SUM_STRIDE] = dd;
    state.intLanes[0] += changed;
    state.intLanes[LANES] = largest;
  }

  private static float[] loadFloats(BatchOperand operand, float[] scratch, int count) {
    if (operand.floats != null) {
      return operand.floats;
    }
    operand.getBytes().asFloatBuffer().get(scratch, 0, count);
    return scratch;
  }

  /** Widens the high 16 bits as {@link VectorHalfSums} does. */
  static float widenFloat16(int bits) {
    return Float.intBitsToFloat((bits >> 3) & 0x8FFFE000) * 0x1p112f;
  }

  private static int getMagnitudeBits(float value) {
    return Float.floatToRawIntBits(value) & Integer.MAX_VALUE;
  }
}
