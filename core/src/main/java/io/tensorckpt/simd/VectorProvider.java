package io.tensorckpt.simd;

import io.tensorckpt.tensor.DType;
import jdk.incubator.vector.VectorShape;
import org.jspecify.annotations.Nullable;

/**
 * Selects the Vector API loops, except those that would be slower on this CPU or in this process.
 */
final class VectorProvider extends SimdProvider {
  private static final int VECTOR_BITS = VectorShape.preferredShape().vectorBitSize();

  /** With only two doubles per vector, the JIT may box comparisons and conversions from int. */
  private static final boolean HAS_FOUR_DOUBLE_LANES = VECTOR_BITS >= 256;

  /**
   * An x86 without AVX2 may not have FMA, and the JDK's emulation is far slower than scalar code.
   */
  private static final boolean HAS_FMA =
      VECTOR_BITS >= 256 || !System.getProperty("os.arch").matches("amd64|x86_64");

  private VectorProvider() {}

  static SimdProvider create() {
    return VECTOR_BITS >= 128 ? new VectorProvider() : new SimdProvider();
  }

  @Override
  public int getFloatLaneCount() {
    return VECTOR_BITS / Float.SIZE;
  }

  @Override
  int getDoubleLaneCount() {
    return HAS_FOUR_DOUBLE_LANES ? VectorDoubleSums.LANES : 0;
  }

  @Override
  SumLoops selectSumLoops(SumLoops scalarLoops) {
    return JitWarmUp.isAmortized() ? VectorSums.LOOPS : scalarLoops;
  }

  @Override
  void computeStats(DoubleSums sums) {
    if (HAS_FOUR_DOUBLE_LANES) {
      VectorDoubleSums.COMPUTE_STATS.run(sums);
    }
  }

  @Override
  void compare(DoublePairSums sums) {
    if (HAS_FOUR_DOUBLE_LANES) {
      VectorDoubleSums.COMPARE.run(sums);
    }
  }

  @Override
  boolean tryAddSigned(SignedSums sums) {
    if (!JitWarmUp.isAmortized()) {
      return false;
    }
    VectorSignedSums.LOOP.run(sums);
    return true;
  }

  @Override
  int countExceeding(FloatPairSums sums, int count) {
    sums.vectorCount = JitWarmUp.isAmortized() ? FloatAccumulator.roundDownToGroups(count) : 0;
    if (sums.vectorCount > 0) {
      VectorSums.COUNT_EXCEEDING.run(sums);
    }
    return sums.vectorCount;
  }

  @Override
  int decode(DType dtype, DecodeBatch batch) {
    // A 1-byte dtype has so many elements per byte that vectors are faster even in a short process.
    boolean isFaster =
        dtype.unitBytes() == 1
            || (JitWarmUp.isAmortized()
                && (dtype.unitBytes() < Integer.BYTES || HAS_FOUR_DOUBLE_LANES));
    NonInlinedCall<DecodeBatch> loop = isFaster ? VectorDecoding.findLoop(dtype) : null;
    return loop == null ? 0 : batch.runLoop(loop);
  }

  @Override
  int widenFloats(DecodeBatch batch) {
    return JitWarmUp.isAmortized() ? batch.runLoop(VectorDecoding.FLOATS_TO_DOUBLES) : 0;
  }

  @Override
  int decodeQ8(DecodeBatch batch) {
    return batch.runLoop(VectorBlocks.DECODE_Q8_0);
  }

  @Override
  int scaleBlocks(BlockScaling scaling) {
    VectorBlocks.SCALE_CODES.run(scaling);
    return scaling.batch.vectorCount;
  }

  @Override
  int encode(DType dtype, EncodeBatch batch) {
    if (dtype == DType.BFLOAT16) {
      return batch.runLoop(VectorEncoding.BFLOAT16);
    }
    return dtype == DType.FLOAT16 ? batch.runLoop(VectorEncoding.FLOAT16) : 0;
  }

  @Override
  int narrowDoubles(DType dtype, EncodeBatch batch) {
    if (dtype == DType.FLOAT32) {
      return batch.runLoop(VectorEncoding.TO_NEAREST);
    }
    boolean isHalf = dtype == DType.BFLOAT16 || dtype == DType.FLOAT16;
    return isHalf ? batch.runLoop(VectorEncoding.TO_ODD) : 0;
  }

  @Override
  public int getAffineLaneCount() {
    return JitWarmUp.isAmortized() ? VectorAffine.LANES : 0;
  }

  @Override
  public void convertBfloat16ToFloat16(short[] source, short[] target, int count, short[] table) {
    for (int i = 0; i < count; ) {
      int start = VectorBfloatToHalf.convertNormalPrefix(source, target, i, count);
      i = Math.min(count, start + VectorBfloatToHalf.LANES);
      lookUpCodes(source, target, start, i, table);
    }
  }

  @Override
  Arithmetic<float[]> createFloatArithmetic() {
    return HAS_FMA ? VectorFloats.create() : super.createFloatArithmetic();
  }

  @Override
  Arithmetic<double[]> createDoubleArithmetic() {
    return HAS_FMA ? VectorDoubles.create() : super.createDoubleArithmetic();
  }

  @Override
  public ReflectionLoop<float[]> createFloatReflectionLoop() {
    return HAS_FMA ? VectorFloatReflections.create() : super.createFloatReflectionLoop();
  }

  @Override
  public ReflectionLoop<double[]> createDoubleReflectionLoop() {
    return HAS_FMA ? VectorDoubleReflections.create() : super.createDoubleReflectionLoop();
  }

  @Override
  public SquareSums createSquareSums() {
    return HAS_FMA ? VectorSquareSums.create() : super.createSquareSums();
  }

  @Override
  public @Nullable InPlaceMatvec findInPlaceMatvec() {
    return HAS_FMA ? VectorMatvec::multiply : null;
  }
}
