package io.tensorckpt.analysis;

import io.tensorckpt.io.ReadSession;
import io.tensorckpt.kernel.LowRankFactors;
import io.tensorckpt.kernel.StreamedMatrix;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import java.util.Arrays;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/** Tests whether the difference of two matrices is a {@link LowRankChange}. */
record ChangeClassifier(TensorDescriptor loaded, TensorDescriptor base, ReadSession session) {
  /** The factor by which the rounding error may exceed its estimate. */
  private static final double ERROR_MARGIN = 1.2;

  /** Adjacent singular values of a dense change are much closer than this ratio. */
  private static final double MIN_GAP = 1.5;

  /** The estimate of the error's spectral norm may be this many times too large. */
  private static final double MAX_OVERESTIMATE = 3;

  /** Without a gap, the values above the error must hold this fraction of the squared norm. */
  private static final double MIN_GAPLESS_ENERGY = 0.8;

  private static final int MAX_GAPLESS_RANK_DIVISOR = 8;

  /** The fraction of the squared change that a rank must explain, where rounding permits that. */
  private static final double MIN_EXPLAINED_ENERGY = 0.7;

  /** A change within this fraction of its norm is exact, whatever computed it. */
  private static final double ARITHMETIC_ERROR = 1e-5;

  /** The cosine of the change's factor with the base's component, for a removal. */
  private static final double MIN_REMOVAL_COSINE = 0.9;

  /** The least fraction of the base's component that a removal subtracts. */
  private static final double MIN_REMOVED_FRACTION = 0.1;

  /**
   * Returns null if the change does not have low rank, which is at most half of the full rank.
   *
   * @param values all singular values of the difference, in descending order
   */
  @Nullable LowRankChange classify(double[] values) {
    if (!Double.isFinite(values[0]) || !loaded.dtype().isFloating()) {
      return null;
    }
    RoundingError error =
        RoundingError.estimate(
            WeightMatrices.open(loaded, session), WeightMatrices.openBase(base, session));
    if (!Double.isFinite(error.squaredNorm())) {
      return null;
    }
    double threshold = Math.max(ERROR_MARGIN * error.spectralNorm(), ARITHMETIC_ERROR * values[0]);
    int visibleRank = (int) Arrays.stream(values).filter(value -> value > threshold).count();
    int gapRank = findGap(values, Math.max(1, visibleRank), threshold / MAX_OVERESTIMATE);
    int rank = gapRank > 0 ? gapRank : visibleRank;
    double energy = sumSquares(values, 0);
    double residual = sumSquares(values, rank);
    double maxResidual =
        ERROR_MARGIN * error.squaredNorm()
            + values.length * Math.pow(ARITHMETIC_ERROR * values[0], 2);
    boolean isLowRank =
        gapRank > 0
            || rank == 0
            || (rank <= values.length / MAX_GAPLESS_RANK_DIVISOR
                && energy - residual >= MIN_GAPLESS_ENERGY * energy);
    if (!isLowRank || residual > maxResidual) {
      return null;
    }
    // A dense change below the rounding error also leaves a small residual after its largest
    // values.
    boolean isEstablished =
        rank > 0
            && (energy - residual >= MIN_EXPLAINED_ENERGY * energy
                || explainsPreciseElements(computeFactors(rank), error.epsilon()));
    return isEstablished
        ? new LowRankChange(rank, rank == 1 ? findRemovedDirection() : null)
        : new LowRankChange(0, null);
  }

  private LowRankFactors computeFactors(int rank) {
    return LowRankFactors.compute(WeightMatrices.openDifference(loaded, base, session), rank);
  }

  /**
   * Returns whether {@code factors} explain the change of the elements that are so near 0 in the
   * base that their rounding error is negligible.
   */
  private boolean explainsPreciseElements(LowRankFactors factors, double epsilon) {
    StreamedMatrix loadedMatrix = WeightMatrices.open(loaded, session);
    StreamedMatrix baseMatrix = WeightMatrices.openBase(base, session);
    int rows = factors.left()[0].length;
    int columns = factors.right()[0].length;
    double maxMagnitude = factors.norm() / Math.sqrt((double) rows * columns) / epsilon;
    double[] values = new double[columns];
    double[] baseValues = new double[columns];
    double dot = 0;
    double changeEnergy = 0;
    double approximationEnergy = 0;
    loadedMatrix.prefetchAll();
    baseMatrix.prefetchAll();
    for (int row = 0; row < rows; row++) {
      loadedMatrix.values().read((long) row * columns, values, 0, columns);
      baseMatrix.values().read((long) row * columns, baseValues, 0, columns);
      for (int column = 0; column < columns; column++) {
        if (Math.abs(baseValues[column]) <= maxMagnitude) {
          double change = values[column] - baseValues[column];
          double approximation = factors.computeElement(row, column);
          dot += change * approximation;
          changeEnergy += change * change;
          approximationEnergy += approximation * approximation;
        }
      }
    }
    return dot * dot > MIN_EXPLAINED_ENERGY * changeEnergy * approximationEnergy;
  }

  /** Returns the rank of at least {@code minRank} after which the values fall most, or 0. */
  private static int findGap(double[] values, int minRank, double minValue) {
    int bestRank = 0;
    double bestRatio = MIN_GAP;
    for (int rank = minRank; rank <= values.length / 2 && values[rank - 1] > minValue; rank++) {
      double ratio = values[rank - 1] / values[rank];
      if (ratio > bestRatio) {
        bestRatio = ratio;
        bestRank = rank;
      }
    }
    return bestRank;
  }

  private static double sumSquares(double[] values, int start) {
    return Arrays.stream(values, start, values.length).map(value -> value * value).sum();
  }

  /**
   * Returns the unit vector {@code d} for which a rank-1 change is a negative multiple of {@code d
   * d' base} or of {@code base d d'}, or null if there is none.
   */
  private double @Nullable [] findRemovedDirection() {
    LowRankFactors factors = computeFactors(1);
    double[] left = normalize(factors.left()[0]);
    double[] right = normalize(factors.right()[0]);
    double[] leftComponent = new double[right.length];
    double[] rightComponent = new double[left.length];
    double[] row = new double[right.length];
    StreamedMatrix matrix = WeightMatrices.openBase(base, session);
    matrix.values().prefetch(0, (long) left.length * row.length);
    for (int i = 0; i < left.length; i++) {
      matrix.values().read((long) i * row.length, row, 0, row.length);
      rightComponent[i] = computeDot(row, right);
      for (int j = 0; j < row.length; j++) {
        leftComponent[j] += left[i] * row[j];
      }
    }
    // Both components have the same overlap with the other factor, so the shorter one fits better.
    double leftNorm = Math.sqrt(sumSquares(leftComponent, 0));
    double rightNorm = Math.sqrt(sumSquares(rightComponent, 0));
    double norm = Math.min(leftNorm, rightNorm);
    boolean isRemoval =
        -computeDot(leftComponent, right) > MIN_REMOVAL_COSINE * norm
            && factors.norm() > MIN_REMOVED_FRACTION * norm;
    return !isRemoval ? null : leftNorm <= rightNorm ? left : right;
  }

  private static double[] normalize(float[] vector) {
    double[] values = IntStream.range(0, vector.length).mapToDouble(i -> vector[i]).toArray();
    double norm = Math.sqrt(sumSquares(values, 0));
    return Arrays.stream(values).map(value -> value / norm).toArray();
  }

  static double computeDot(double[] first, double[] second) {
    double sum = 0;
    for (int i = 0; i < first.length; i++) {
      sum += first[i] * second[i];
    }
    return sum;
  }
}
