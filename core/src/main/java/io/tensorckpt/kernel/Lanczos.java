package io.tensorckpt.kernel;

import io.tensorckpt.simd.Arithmetic;
import io.tensorckpt.tensor.Cancellation;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.SplittableRandom;
import java.util.stream.IntStream;
import org.ejml.data.DMatrixRMaj;
import org.ejml.dense.row.factory.DecompositionFactory_DDRM;
import org.ejml.interfaces.decomposition.EigenDecomposition_F64;

/**
 * Randomized block Lanczos with full reorthogonalization. Each step multiplies the newest block of
 * an orthonormal basis by the Gram matrix, and the answer is read from that matrix's projection on
 * the whole basis. On a flat spectrum this takes about the square root of the passes that power
 * iteration does.
 */
final class Lanczos<A> {
  private static final long SEED = 0x5EED;
  private static final int MIN_BLOCK = 8;

  /** Up to this dimension, one block spans the whole space and one pass gives the exact result. */
  private static final int MAX_EXACT_DIMENSION = 32;

  private static final double TOLERANCE = 3e-5;
  private static final double CLUSTER_RATIO = 0.997;
  private static final int MAX_EXTRA_STEPS = 40;

  /** A unit vector whose norm after projection is below this is mostly rounding error. */
  private static final double DEFLATION_THRESHOLD = 1e-3;

  private final Arithmetic<A> arithmetic;
  private final Gram<A> gram;
  private final int width;
  private final SplittableRandom random = new SplittableRandom(SEED);
  private final List<RowBlock<A>> basis = new ArrayList<>();

  /** The lower triangle of the projected matrix, by rows. */
  private final List<double[]> projection = new ArrayList<>();

  Lanczos(Arithmetic<A> arithmetic, Gram<A> gram, int width) {
    this.arithmetic = arithmetic;
    this.gram = gram;
    this.width = width;
  }

  /**
   * Returns at least {@code count}: a block finds an eigenvalue's multiplicity only up to its size.
   */
  static int chooseBlockSize(int count, long dimension) {
    int vectors = dimension <= MAX_EXACT_DIMENSION ? (int) dimension : Math.max(count, MIN_BLOCK);
    return Arithmetic.roundUp(vectors, Arithmetic.ROWS);
  }

  /**
   * Returns the square roots of the {@code count} largest eigenvalues, or NaNs if a product is not
   * finite.
   */
  double[] findLargest(int count) {
    RowBlock<A> block = new RowBlock<>(arithmetic, width, gram.size);
    double[] previous = new double[count];
    for (int step = 1, lastCheckedStep = 0, minClusterSteps = 0; ; step++) {
      Cancellation.throwIfCancelled();
      int newVectorCount = Math.min(width, gram.size - projection.size());
      basis.add(orthonormalize(block, newVectorCount));
      block = gram.multiply(basis.get(step - 1));
      double[] overlaps = computeOverlaps(block);
      if (!Arrays.stream(overlaps).allMatch(Double::isFinite)) {
        Arrays.fill(previous, Double.NaN);
        return previous;
      }
      for (int v = 0; v < newVectorCount; v++) {
        int from = v * step * width;
        projection.add(Arrays.copyOfRange(overlaps, from, from + projection.size() + 1));
      }
      boolean isComplete = projection.size() == gram.size;
      // The projected eigenproblem has cubic cost, so it is solved at growing intervals.
      if (isComplete || step - lastCheckedStep > step / 8) {
        double[] ritzValues = computeRitzValues();
        double[] values = Arrays.copyOf(ritzValues, count);
        boolean isConverged = step > 2 && hasConverged(previous, values, lastCheckedStep, step);
        minClusterSteps =
            isConverged && minClusterSteps == 0
                ? Math.min(3 * step + 3, step + MAX_EXTRA_STEPS)
                : minClusterSteps;
        if (isComplete
            || values[0] == 0
            || (isConverged
                && (step >= minClusterSteps || !hasClusteredValues(ritzValues, count)))) {
          return values;
        }
        previous = values;
        lastCheckedStep = step;
      }
      subtractProjection(overlaps, block);
    }
  }

  /** Estimates the remaining error with the worst-case convergence rate, {@code 1 / step^2}. */
  private static boolean hasConverged(
      double[] previous, double[] current, int previousStep, int step) {
    double shrinkage = Math.pow((double) step / previousStep, 2) - 1;
    return IntStream.range(0, current.length)
        .allMatch(i -> Math.abs(current[i] - previous[i]) <= shrinkage * TOLERANCE * current[0]);
  }

  /**
   * Returns whether a whole block of Ritz values is nearly equal. Such a cluster can stagnate while
   * it hides a slightly larger eigenvalue, which takes up to three times the steps of the first
   * convergence to appear.
   */
  private boolean hasClusteredValues(double[] values, int count) {
    return IntStream.range(0, count)
        .anyMatch(i ->
            values[i] > TOLERANCE * values[0] && values[i + width - 1] > CLUSTER_RATIO * values[i]);
  }

  /** Returns the square roots of the Ritz values, in descending order. */
  private double[] computeRitzValues() {
    int size = projection.size();
    DMatrixRMaj matrix = new DMatrixRMaj(size, size);
    for (int row = 0; row < size; row++) {
      double[] values = projection.get(row);
      for (int column = 0; column <= row; column++) {
        matrix.set(row, column, values[column]);
        matrix.set(column, row, values[column]);
      }
    }
    EigenDecomposition_F64<DMatrixRMaj> eigen = DecompositionFactory_DDRM.eig(size, false, true);
    if (!eigen.decompose(matrix)) {
      throw new IllegalStateException("the singular values did not converge");
    }
    return IntStream.range(0, size)
        .mapToDouble(i -> -Math.sqrt(Math.max(0, eigen.getEigenvalue(i).real)))
        .sorted()
        .map(Math::abs)
        .toArray();
  }

  /** Returns the dot products of each vector of {@code block} with the whole basis. */
  private double[] computeOverlaps(RowBlock<A> block) {
    int size = basis.size() * width;
    double[] overlaps = new double[width * size];
    for (int i = 0; i < basis.size(); i++) {
      basis.get(i).addDotProducts(block, width, overlaps, i * width, size);
    }
    return overlaps;
  }

  private void subtractProjection(double[] overlaps, RowBlock<A> block) {
    Arrays.setAll(overlaps, i -> -overlaps[i]);
    for (int i = 0; i < basis.size(); i++) {
      basis.get(i).addWeightedRowsTo(block, width, overlaps, i * width, basis.size() * width);
    }
  }

  /**
   * Orthonormalizes the first {@code count} vectors against each other and the basis, and repeats
   * until no norm shrinks much. A linearly dependent vector is replaced by a random one.
   */
  private RowBlock<A> orthonormalize(RowBlock<A> start, int count) {
    RowBlock<A> block = start;
    RowBlock<A> vector = new RowBlock<>(arithmetic, 1, gram.size);
    for (boolean first = true; ; first = false) {
      RowBlock<A> result = new RowBlock<>(arithmetic, width, gram.size);
      boolean isOrthonormal = !first;
      for (int v = 0; v < count; v++) {
        block.copyRow(v, vector, 0);
        double length = projectOut(result, vector);
        isOrthonormal &= length > 0.7;
        if (Double.isFinite(length) && length > (first ? 1e-18 : DEFLATION_THRESHOLD)) {
          vector.scale(0, 1 / length);
        } else {
          isOrthonormal = false;
          randomize(vector);
        }
        vector.copyRow(0, result, v);
      }
      if (isOrthonormal) {
        return result;
      }
      block = result;
      subtractProjection(computeOverlaps(block), block);
    }
  }

  /**
   * Subtracts from {@code vector} its projection on {@code others}, and returns the residual's
   * norm.
   */
  private double projectOut(RowBlock<A> others, RowBlock<A> vector) {
    double[] overlaps = new double[Arithmetic.VECTORS * width];
    others.addDotProducts(vector, 1, overlaps, 0, width);
    Arrays.setAll(overlaps, i -> i < width ? -overlaps[i] : 0);
    others.addWeightedRowsTo(vector, 1, overlaps, 0, width);
    return vector.computeNorm(0);
  }

  private void randomize(RowBlock<A> vector) {
    for (int i = 0; i < gram.size; i++) {
      vector.set(0, i, random.nextDouble() - 0.5);
    }
    vector.scale(0, 1 / vector.computeNorm(0));
  }
}
