package io.tensorckpt.kernel;

import io.tensorckpt.simd.Arithmetic;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import java.util.Arrays;
import java.util.function.Predicate;
import java.util.stream.DoubleStream;

/**
 * Computes the singular values of a streamed matrix from its Gram matrix, by {@link
 * GramDecomposition}, or by {@link Lanczos} if few are needed. That squares the values, so float32
 * suffices only for a moderate range and ratio. Otherwise the computation is repeated in float64
 * with scaling.
 */
public final class SingularValues {
  public static final int MAX_COUNT = 1024;

  private static final double FLOAT_RANGE = 1e6;

  /**
   * The smallest ratio to the largest singular value at which float32 is accurate to 1e-4 of the
   * largest.
   */
  private static final double MIN_FLOAT_RATIO = 0.03;

  /** Lanczos is faster if the shorter side exceeds its block size by this factor. */
  private static final int MIN_LANCZOS_RATIO = 160;

  /** The fraction of the sum of all singular values that float32 may leave uncertain. */
  private static final double MAX_UNCERTAIN_FRACTION = 0.01;

  private SingularValues() {}

  /**
   * Returns the {@code count} largest singular values of {@code source} as a {@code [shape[0],
   * rest]} matrix, or all if it has fewer. They are deterministic, in descending order, and
   * accurate to 1e-4 of the largest. All are NaN if an element is NaN or infinite.
   */
  public static double[] top(Shape shape, int count, Values source) {
    if (count < 1 || count > MAX_COUNT) {
      throw new InvalidDataException(
          "the number of singular values must be from 1 to %d, not %d", MAX_COUNT, count);
    }
    if (shape.rank() == 0) {
      throw new InvalidDataException("singular values need at least one dimension; got rank 0");
    }
    return computeLargest(new StreamedMatrix(shape.dim(0), shape.stride(0), source), count);
  }

  /**
   * Returns the {@code maxCount} largest singular values as {@link #top} does, by the faster
   * method.
   */
  public static double[] computeLargest(StreamedMatrix matrix, int maxCount) {
    long side = matrix.getShorterSide();
    int count = (int) Math.min(maxCount, side);
    if (count == 0) {
      return new double[0];
    }
    boolean isLanczosFaster =
        side > (long) MIN_LANCZOS_RATIO * Lanczos.chooseBlockSize(count, side);
    return isLanczosFaster || !GramDecomposition.fitsInMemory(matrix)
        ? computeByLanczos(matrix, count)
        : Arrays.copyOf(
            computeByDecomposition(
                matrix, values -> GramDecomposition.isAccurateInFloat(values, count)),
            count);
  }

  /**
   * Returns all singular values in descending order, accurate to 1e-3 of the largest. Those below
   * the rounding floor are 0, and all are NaN if an element is NaN or infinite.
   *
   * @param preciseCount the number of leading values that must be accurate to 1e-4 of the largest
   * @throws InvalidDataException if the Gram matrix does not fit in memory
   */
  public static double[] computeAll(StreamedMatrix matrix, int preciseCount) {
    int count = (int) Math.max(1, Math.min(preciseCount, matrix.getShorterSide()));
    return matrix.getShorterSide() == 0
        ? new double[0]
        : computeByDecomposition(
            matrix,
            values -> GramDecomposition.isAccurateInFloat(values, count) && hasAccurateSum(values));
  }

  private static boolean hasAccurateSum(double[] values) {
    double error = 2 * GramDecomposition.FLOAT_FLOOR * values[0];
    long uncertainCount = Arrays.stream(values).filter(value -> value < error).count();
    return (double) uncertainCount * error <= MAX_UNCERTAIN_FRACTION * Arrays.stream(values).sum();
  }

  private static double[] computeByDecomposition(
      StreamedMatrix matrix, Predicate<double[]> isAccurate) {
    return GramDecomposition.compute(
        matrix,
        isAccurate,
        decomposition -> decomposition.singularValues,
        value -> DoubleStream.generate(() -> value).limit(matrix.getShorterSide()).toArray());
  }

  static double[] computeByLanczos(StreamedMatrix matrix, int count) {
    double[] floatResult = runLanczos(Arithmetic.createForFloats(), matrix, 1, count);
    if (floatResult[0] > 1 / FLOAT_RANGE
        && floatResult[0] < FLOAT_RANGE
        && floatResult[count - 1] >= MIN_FLOAT_RATIO * floatResult[0]) {
      return floatResult;
    }
    double largest = matrix.findMaxMagnitude();
    if (largest == 0 || !Double.isFinite(largest)) {
      Arrays.fill(floatResult, largest == 0 ? 0 : Double.NaN);
      return floatResult;
    }
    return runLanczos(Arithmetic.createForDoubles(), matrix, Norms.computeScale(largest), count);
  }

  private static <A> double[] runLanczos(
      Arithmetic<A> arithmetic, StreamedMatrix matrix, double scale, int count) {
    int vectorCount = Lanczos.chooseBlockSize(count, matrix.getShorterSide());
    Gram<A> gram =
        new Gram<>(
            arithmetic, matrix.values(), matrix.rows(), matrix.columns(), scale, vectorCount);
    double[] values = new Lanczos<>(arithmetic, gram, vectorCount).findLargest(count);
    return Arrays.stream(values).map(value -> value / scale).toArray();
  }
}
