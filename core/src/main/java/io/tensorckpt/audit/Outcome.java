package io.tensorckpt.audit;

import java.util.List;

/** The command's exit status. */
public enum Outcome {
  PASSED,
  FAILED,
  NOTHING_READ;

  /** Returns {@link #PASSED} only if something was read, and every summary passed. */
  public static Outcome of(List<Summary> summaries, boolean hasReadInput) {
    if (!hasReadInput || summaries.isEmpty()) {
      return NOTHING_READ;
    }
    return summaries.stream().allMatch(Summary::passed) ? PASSED : FAILED;
  }
}
