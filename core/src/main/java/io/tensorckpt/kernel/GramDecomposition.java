package io.tensorckpt.kernel;

import io.tensorckpt.simd.Arithmetic;
import io.tensorckpt.simd.ReflectionLoop;
import io.tensorckpt.simd.SimdProvider;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.util.Formatting;
import java.util.Arrays;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.CancellationException;
import java.util.concurrent.Semaphore;
import java.util.function.Function;
import java.util.function.Predicate;
import java.util.stream.IntStream;

/**
 * The singular value decomposition of a streamed matrix, from the eigenvalues of the Gram matrix of
 * its shorter side. Only that matrix's lower triangle is in memory.
 */
final class GramDecomposition<A> {
  private static final int MAX_SIDE = 1 << 15;

  /** In float32, a singular value below this fraction of the largest is rounding error. */
  static final double FLOAT_FLOOR = 5e-4;

  private static final double DOUBLE_FLOOR = 3e-7;

  /** In float32, a singular value above this fraction of the largest is accurate to 1e-4 of it. */
  private static final double MIN_ACCURATE_FLOAT_RATIO = 5e-3;

  private static final double FLOAT_RANGE = 1e20;

  /** One permit for each MiB. The decompositions of all threads share half of the heap. */
  private static final int PERMIT_COUNT =
      (int) Math.min(Integer.MAX_VALUE, Runtime.getRuntime().maxMemory() >> 21);

  private static final Semaphore PERMITS = new Semaphore(PERMIT_COUNT, true);

  final MatrixPanels<A> panels;

  /** In descending order, with 0 for those below the rounding floor. */
  final double[] singularValues;

  private final Tridiagonalization<A> reduction;
  private final double[] eigenvalues;

  private GramDecomposition(MatrixPanels<A> panels, Tridiagonalization<A> reduction) {
    this.panels = panels;

    this.reduction = reduction;
    eigenvalues = reduction.getResult().computeEigenvalues();
    double floor = panels.arithmetic.dtype == DType.FLOAT32 ? FLOAT_FLOOR : DOUBLE_FLOOR;
    double minEigenvalue = floor * floor * eigenvalues[0];
    singularValues =
        Arrays.stream(eigenvalues)
            .map(value -> value < minEigenvalue ? 0 : Math.sqrt(value) / panels.scale)
            .toArray();
  }

  /**
   * Returns whether the first {@code count} values from float32 are accurate to 1e-4 of the
   * largest.
   */
  static boolean isAccurateInFloat(double[] singularValues, int count) {
    return singularValues[count - 1] >= MIN_ACCURATE_FLOAT_RATIO * singularValues[0];
  }

  /** Returns whether {@link #compute} is within its limits for {@code matrix}, even in float64. */
  static boolean fitsInMemory(StreamedMatrix matrix) {
    return matrix.getShorterSide() <= MAX_SIDE
        && countPermits(matrix, DType.FLOAT64) <= PERMIT_COUNT;
  }

  /**
   * Decomposes a matrix that is not empty in float32, and again in float64 if that is too coarse.
   *
   * @param isAccurate whether singular values from float32 suffice
   * @param extractor takes the result from the decomposition, whose memory is then released
   * @param degenerateResult gives the result from 0 for a zero matrix, or from NaN for one that is
   *     not finite
   */
  static <R> R compute(
      StreamedMatrix matrix,
      Predicate<double[]> isAccurate,
      Function<GramDecomposition<?>, R> extractor,
      Function<Double, R> degenerateResult) {
    if (matrix.getShorterSide() > MAX_SIDE) {
      throw InvalidDataException.limitExceeded(
          "the spectrum of a %d x %d matrix is unsupported: the limit of the shorter side is %d",
          matrix.rows(), matrix.columns(), MAX_SIDE);
    }
    SimdProvider simd = SimdProvider.getInstance();
    return tryCompute(
            new MatrixPanels<>(Arithmetic.createForFloats(), matrix, 1),
            simd.createFloatReflectionLoop(),
            it ->
                isAccurate.test(it.singularValues)
                    ? Optional.of(extractor.apply(it))
                    : Optional.<R>empty())
        .orElseGet(() -> {
          double largest = matrix.findMaxMagnitude();
          if (largest == 0 || !Double.isFinite(largest)) {
            return degenerateResult.apply(largest == 0 ? 0 : Double.NaN);
          }
          return tryCompute(
                  new MatrixPanels<>(
                      Arithmetic.createForDoubles(), matrix, Norms.computeScale(largest)),
                  simd.createDoubleReflectionLoop(),
                  it -> Optional.of(extractor.apply(it)))
              .orElseThrow();
        });
  }

  /** Returns empty if the Gram matrix is outside the range of float32. */
  private static <A, R> Optional<R> tryCompute(
      MatrixPanels<A> panels,
      ReflectionLoop<A> loop,
      Function<GramDecomposition<A>, Optional<R>> extractor) {
    Arithmetic<A> arithmetic = panels.arithmetic;
    int permits = acquirePermits(panels.matrix, arithmetic.dtype);
    try {
      List<A> rows = computeGramMatrix(panels);
      double trace =
          IntStream.range(0, rows.size()).mapToDouble(i -> arithmetic.get(rows.get(i), i)).sum();
      if (arithmetic.dtype == DType.FLOAT32 && !(trace > 1 / FLOAT_RANGE && trace < FLOAT_RANGE)) {
        return Optional.empty();
      }
      return extractor.apply(
          new GramDecomposition<>(panels, new Tridiagonalization<>(arithmetic, loop, rows, trace)));
    } finally {
      PERMITS.release(permits);
    }
  }

  private static long countPermits(StreamedMatrix matrix, DType dtype) {
    long side = matrix.getShorterSide();
    return ((side * side / 2 + MatrixPanels.countBufferedElements(matrix)) * dtype.unitBytes())
        >> 20;
  }

  private static int acquirePermits(StreamedMatrix matrix, DType dtype) {
    long permits = countPermits(matrix, dtype);
    if (permits > PERMIT_COUNT) {
      throw InvalidDataException.limitExceeded(
          "the spectrum of a %d x %d matrix needs a heap of %s in %s; raise spark.executor.memory, or -Xmx in TENSORCKPT_JAVA_OPTS",
          matrix.rows(), matrix.columns(), Formatting.formatBytes(permits << 21), dtype);
    }
    try {
      PERMITS.acquire((int) permits);
      return (int) permits;
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
      throw new CancellationException("interrupted while waiting for memory");
    }
  }

  private static <A> List<A> computeGramMatrix(MatrixPanels<A> panels) {
    Arithmetic<A> arithmetic = panels.arithmetic;
    int side = panels.side;
    List<A> rows = IntStream.rangeClosed(1, side).mapToObj(arithmetic::allocate).toList();
    Product.Result<A> accumulator =
        new Product.Result<>() {
          @Override
          public void write(int row, int column, int count, A source, int offset) {
            A sums = rows.get(row);
            for (int i = column, end = Math.min(column + count, row + 1); i < end; i++) {
              double addend = arithmetic.get(source, offset + i - column);
              arithmetic.set(sums, i, arithmetic.get(sums, i) + addend);
            }
          }

          @Override
          public int getRequiredColumnCount(int row) {
            return row + 1;
          }
        };
    panels.forEach(panel ->
        Product.of(arithmetic, side, panel.depth(), side)
            .multiply(panel.bySide(), panel.byDepth(), accumulator));
    return rows;
  }

  /** Returns the first {@code count} singular vectors of the shorter side. */
  double[][] computeSingularVectors(int count) {
    double[][] vectors =
        reduction.getResult().computeEigenvectors(Arrays.copyOf(eigenvalues, count));
    reduction.transformBack(vectors);
    return vectors;
  }
}
