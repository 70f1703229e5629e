package io.tensorckpt.simd;

import io.tensorckpt.tensor.DType;
import org.jspecify.annotations.Nullable;

/**
 * Selects the inner loops for this JVM. This class is the scalar provider. {@link VectorProvider}
 * overrides it where the Vector API is present, and its classes are loaded only then.
 *
 * <p>A method that returns an element count processes that many leading elements with vectors, and
 * its caller processes the rest with a scalar loop.
 */
public class SimdProvider {
  /** Elements per call of a loop: a multiple of every dtype's unit that fits the L1 cache. */
  public static final int BATCH_SIZE = 2048;

  /**
   * Elements per call of a sum loop that needs no decoded values, so that the L1 cache is no limit.
   */
  public static final int MAX_BATCH_SIZE = 8 * BATCH_SIZE;

  /**
   * Spare elements at the end of an array, for loops that use only part of each vector. Shorter
   * vectors would need none, but the JIT boxes a lane type that has run with two vector lengths.
   */
  public static final int ARRAY_PADDING = 64;

  private static final class Holder {
    static final SimdProvider INSTANCE = lookUpProvider();
  }

  SimdProvider() {}

  public static SimdProvider getInstance() {
    return Holder.INSTANCE;
  }

  private static SimdProvider lookUpProvider() {
    if (isVectorApiPresent()) {
      return VectorProvider.create();
    }
    System.getLogger("io.tensorckpt")
        .log(
            System.Logger.Level.WARNING,
            "tensorckpt is faster on a JVM started with --add-modules=jdk.incubator.vector; add"
                + " it to spark.driver.extraJavaOptions and spark.executor.extraJavaOptions");
    return new SimdProvider();
  }

  /** The command's launcher may supply the API on the boot class path, and not as a module. */
  private static boolean isVectorApiPresent() {
    try {
      Class.forName("jdk.incubator.vector.VectorShape");
      return true;
    } catch (ClassNotFoundException e) {
      return false;
    }
  }

  /** Returns the lanes of a float32 accumulator, or 0 if the sums use no vectors. */
  public int getFloatLaneCount() {
    return 0;
  }

  /** Returns the lanes of a float64 accumulator, or 0 if the sums use no vectors. */
  int getDoubleLaneCount() {
    return 0;
  }

  // Aggregation

  /** Returns the vector loops or {@code scalarLoops}. Their results are bit-identical. */
  SumLoops selectSumLoops(SumLoops scalarLoops) {
    return scalarLoops;
  }

  void computeStats(DoubleSums sums) {}

  void compare(DoublePairSums sums) {}

  /** Returns false, having added nothing, if the caller must use its scalar loop. */
  boolean tryAddSigned(SignedSums sums) {
    return false;
  }

  /** Counts into {@code sums} the elements that exceed its tolerance; returns the element count. */
  int countExceeding(FloatPairSums sums, int count) {
    return 0;
  }

  // Conversion. Each method that returns an int returns the element count.

  int decode(DType dtype, DecodeBatch batch) {
    return 0;
  }

  int widenFloats(DecodeBatch batch) {
    return 0;
  }

  int decodeQ8(DecodeBatch batch) {
    return 0;
  }

  int scaleBlocks(BlockScaling scaling) {
    return 0;
  }

  int encode(DType dtype, EncodeBatch batch) {
    return 0;
  }

  int narrowDoubles(DType dtype, EncodeBatch batch) {
    return 0;
  }

  /** Returns the lanes of {@link AffineLoop}, or 0 if the caller must use its scalar loop. */
  public int getAffineLaneCount() {
    return 0;
  }

  /**
   * Converts the first {@code count} bfloat16 codes of {@code source} to float16.
   *
   * @param table the float16 code of each bfloat16 code
   */
  public void convertBfloat16ToFloat16(short[] source, short[] target, int count, short[] table) {
    lookUpCodes(source, target, 0, count, table);
  }

  static void lookUpCodes(short[] source, short[] target, int start, int end, short[] table) {
    for (int i = start; i < end; i++) {
      target[i] = table[source[i] & 0xFFFF];
    }
  }

  // Linear algebra

  Arithmetic<float[]> createFloatArithmetic() {
    return new FloatArithmetic(1);
  }

  Arithmetic<double[]> createDoubleArithmetic() {
    return new DoubleArithmetic(1);
  }

  public ReflectionLoop<float[]> createFloatReflectionLoop() {
    return new ReflectionLoop<>(new FloatArithmetic(1));
  }

  public ReflectionLoop<double[]> createDoubleReflectionLoop() {
    return new ReflectionLoop<>(new DoubleArithmetic(1));
  }

  public SquareSums createSquareSums() {
    return new SquareSums();
  }

  /** Returns null if reading a matrix in place is no faster than the general product. */
  public @Nullable InPlaceMatvec findInPlaceMatvec() {
    return null;
  }
}
