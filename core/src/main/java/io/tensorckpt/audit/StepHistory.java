package io.tensorckpt.audit;

import java.util.List;
import java.util.Set;

/**
 * What the checks of a step need to know about the steps before it. Its size is bounded.
 *
 * @param intervals the recent intervals in which weights changed, and the fastest earlier one
 * @param updatedGroups hashes of the names of the tensor groups that are being trained
 * @param unchangedSince the step whose weights this one still has; -1 if they changed
 * @param changedFraction the largest share of 16-bit values that changed in one interval; -1 if
 *     unknown, and 1 once lost updates were reported
 */
public record StepHistory(
    List<Interval> intervals,
    Set<Integer> updatedGroups,
    long unchangedSince,
    double changedFraction) {
  static final StepHistory EMPTY = new StepHistory(List.of(), Set.of(), -1, -1);

  boolean hasUpdates() {
    return !intervals.isEmpty() || !updatedGroups.isEmpty();
  }
}
