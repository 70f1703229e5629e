package io.tensorckpt.kernel;

import io.tensorckpt.tensor.Cancellation;
import java.util.Arrays;
import java.util.SplittableRandom;
import java.util.stream.IntStream;

/**
 * A symmetric tridiagonal matrix that is positive semidefinite within rounding.
 *
 * @param offDiagonal element {@code i} joins rows {@code i} and {@code i + 1}; the last is 0
 */
record TridiagonalMatrix(double[] diagonal, double[] offDiagonal) {
  private static final double EPSILON = 0x1p-53;
  private static final int MAX_SWEEPS = 100;
  private static final int INVERSE_ITERATIONS = 3;
  private static final long SEED = 0x5EED;

  /**
   * The distance of a shift from its eigenvalue, relative to the largest. It makes inverse
   * iteration amplify all eigenvectors of a repeated eigenvalue equally.
   */
  private static final double SHIFT_OFFSET = 1e-13;

  /** Returns the eigenvalues in descending order, by the QL algorithm without square roots. */
  double[] computeEigenvalues() {
    double[] values = diagonal.clone();
    double[] squares = Arrays.stream(offDiagonal).map(value -> value * value).toArray();
    double tolerance = Math.pow(EPSILON * Arrays.stream(diagonal).max().orElse(0), 2);
    for (int first = 0; first < values.length; first++) {
      Cancellation.throwIfCancelled();
      for (int sweepCount = 0; squares[first] > tolerance; sweepCount++) {
        if (sweepCount == MAX_SWEEPS) {
          throw new IllegalStateException("the singular values did not converge");
        }
        sweepBlock(values, squares, first, tolerance);
      }
    }
    Arrays.sort(values);
    return IntStream.rangeClosed(1, values.length)
        .mapToDouble(i -> values[values.length - i])
        .toArray();
  }

  /** Applies one QL step, with Wilkinson's shift, to the unreduced block at row {@code first}. */
  private static void sweepBlock(double[] values, double[] squares, int first, double tolerance) {
    int last = first;
    while (squares[last] > tolerance) {
      last++;
    }
    double coupling = Math.sqrt(squares[first]);
    double ratio = (values[first + 1] - values[first]) / (2 * coupling);
    double shift = values[first] - coupling / (ratio + Math.copySign(Math.hypot(ratio, 1), ratio));
    double squaredCosine = 1;
    double squaredSine = 0;
    double gamma = values[last] - shift;
    double squaredPivot = gamma * gamma;
    for (int i = last - 1; i >= first; i--) {
      double squaredRadius = squaredPivot + squares[i];
      squares[i + 1] = squaredSine * squaredRadius;
      double previousCosine = squaredCosine;
      double previousGamma = gamma;
      // These divisions are independent, so they overlap.
      double inverseCosine = squaredRadius / squaredPivot;
      squaredCosine = squaredPivot / squaredRadius;
      squaredSine = squares[i] / squaredRadius;
      gamma = squaredCosine * (values[i] - shift) - squaredSine * previousGamma;
      values[i + 1] = previousGamma + (values[i] - gamma);
      squaredPivot =
          inverseCosine < Double.MAX_VALUE
              ? gamma * gamma * inverseCosine
              : previousCosine * squares[i];
    }
    squares[first] = squaredSine * squaredPivot;
    values[first] = shift + gamma;
  }

  /**
   * Returns orthonormal eigenvectors, by inverse iteration.
   *
   * @param eigenvalues the largest ones, in descending order
   */
  double[][] computeEigenvectors(double[] eigenvalues) {
    SplittableRandom random = new SplittableRandom(SEED);
    double[][] vectors = new double[eigenvalues.length][];
    for (int index = 0; index < vectors.length; index++) {
      Cancellation.throwIfCancelled();
      double[] vector = random.doubles(diagonal.length, -1, 1).toArray();
      double[] pivots =
          computePivots(
              eigenvalues[index] + SHIFT_OFFSET * eigenvalues[0], EPSILON * eigenvalues[0]);
      for (int iteration = 0; iteration < INVERSE_ITERATIONS; iteration++) {
        solveInPlace(pivots, vector);
        for (int earlier = 0; earlier < index; earlier++) {
          subtractProjection(vector, vectors[earlier], vector.length);
        }
        double norm = Math.sqrt(Arrays.stream(vector).map(value -> value * value).sum());
        Arrays.setAll(vector, i -> vector[i] / norm);
      }
      vectors[index] = vector;
    }
    return vectors;
  }

  /** Returns {@code D} of the factorization {@code L D L'} of this matrix minus {@code shift}. */
  private double[] computePivots(double shift, double minMagnitude) {
    double[] pivots = new double[diagonal.length];
    for (int i = 0; i < pivots.length; i++) {
      double fill = i == 0 ? 0 : offDiagonal[i - 1] * offDiagonal[i - 1] / pivots[i - 1];
      double pivot = diagonal[i] - shift - fill;
      pivots[i] = Math.abs(pivot) < minMagnitude ? minMagnitude : pivot;
    }
    return pivots;
  }

  private void solveInPlace(double[] pivots, double[] vector) {
    int last = vector.length - 1;
    for (int i = 0; i < last; i++) {
      vector[i + 1] -= offDiagonal[i] / pivots[i] * vector[i];
    }
    for (int i = last; i >= 0; i--) {
      vector[i] = (vector[i] - (i == last ? 0 : offDiagonal[i] * vector[i + 1])) / pivots[i];
    }
  }

  /** Subtracts {@code direction * (direction' vector)} from the first {@code length} elements. */
  static void subtractProjection(double[] vector, double[] direction, int length) {
    double overlap = 0;
    for (int i = 0; i < length; i++) {
      overlap += vector[i] * direction[i];
    }
    for (int i = 0; i < length; i++) {
      vector[i] -= overlap * direction[i];
    }
  }
}
