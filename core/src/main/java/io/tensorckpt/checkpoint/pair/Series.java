package io.tensorckpt.checkpoint.pair;

import io.tensorckpt.checkpoint.Checkpoint;
import java.math.BigInteger;
import java.util.List;
import java.util.Map;
import java.util.SortedMap;

/**
 * The entries of a directory whose names differ only in their numbers.
 *
 * @param hasMetrics whether a decimal number in a name is one metric, rather than two counters
 * @param steps the checkpoints of each entry, by path relative to the entry
 */
record Series(
    String directory, boolean hasMetrics, SortedMap<StepName, Map<String, Checkpoint>> steps) {
  /** How strongly the names indicate steps, in ascending order. */
  enum Evidence {
    NONE,
    /** The counter is labeled as a seed, a rank or the like. */
    OTHER_LABEL,
    /** The counter is unlabeled, and counts up from 0 or 1, as ranks and trials do too. */
    INDICES,
    /** Unlabeled numbers with gaps, or one labeled step. */
    NUMBERS,
    LABELED_INDICES,
    LABELED_NUMBERS
  }

  /** Returns the index of the counter that numbers the steps, or -1. */
  int findStepCounter() {
    StepName first = steps.firstKey();
    return steps.size() == 1
        ? first.findLabeledCounter()
        : StepName.findStepCounter(List.copyOf(steps.keySet()));
  }

  Evidence assessEvidence() {
    int counter = findStepCounter();
    if (counter < 0) {
      return Evidence.NONE;
    } else if (steps.size() == 1) {
      return Evidence.NUMBERS;
    }
    List<BigInteger> numbers =
        steps.keySet().stream().map(it -> it.counters().get(counter)).distinct().sorted().toList();
    long start = numbers.get(0).longValue();
    boolean areIndices =
        start <= 1 && numbers.get(numbers.size() - 1).longValue() - start == numbers.size() - 1;
    return switch (steps.firstKey().labels().get(counter)) {
      case STEP -> areIndices ? Evidence.LABELED_INDICES : Evidence.LABELED_NUMBERS;
      case OTHER -> Evidence.OTHER_LABEL;
      case NONE -> areIndices ? Evidence.INDICES : Evidence.NUMBERS;
    };
  }
}
