package io.tensorckpt.analysis;

import java.io.Serializable;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * A difference of two matrices that is a low-rank matrix plus rounding error.
 *
 * @param rank 0 if the change is too close to the rounding error to show its rank
 * @param removedDirection a unit vector, if the change subtracts the base's component along it
 */
public record LowRankChange(int rank, double @Nullable [] removedDirection)
    implements Serializable {
  private static final double MIN_PARALLEL_COSINE = 0.9;

  /** Returns whether two unit vectors are nearly equal or opposite. */
  public static boolean areParallel(double[] first, double[] second) {
    return first.length == second.length
        && Math.abs(ChangeClassifier.computeDot(first, second)) >= MIN_PARALLEL_COSINE;
  }

  /** Returns the change of a stack, or null unless that of each changed matrix has low rank. */
  static @Nullable LowRankChange combine(List<@Nullable LowRankChange> changes) {
    int maxRank = 0;
    double[] direction = null;
    for (LowRankChange change : changes) {
      if (change == null) {
        return null;
      } else if (change.rank > 0) {
        double[] removed = change.removedDirection;
        boolean agrees =
            maxRank == 0
                || (direction != null && removed != null && areParallel(direction, removed));
        direction = agrees ? removed : null;
        maxRank = Math.max(maxRank, change.rank);
      }
    }
    return changes.isEmpty() ? null : new LowRankChange(maxRank, direction);
  }
}
