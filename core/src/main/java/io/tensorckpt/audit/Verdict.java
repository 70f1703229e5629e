package io.tensorckpt.audit;

import java.util.Locale;

/** The values of the summary view's column {@code verdict}. */
public enum Verdict {
  /** Every weight of a checkpoint or a run was read and checked, and no finding is an error. */
  CLEAN,
  /** A finding is an error. */
  FAILED,
  /** No finding is an error, but some weights could not be checked. */
  INCOMPLETE,
  /** A loader builds the same model from both sides of a pair. */
  IDENTICAL,
  /** The same model, up to exact steps that the message names. */
  EQUIVALENT,
  QUANTIZED,
  /** The changes look like training. */
  FINE_TUNED,
  /**
   * Changes that are not training, a config that changes the output, or an inconsistent renaming.
   */
  MODIFIED,
  UNRELATED,
  /** One side cannot be read, or holds NaN or Inf. */
  BROKEN,
  /** Too little could be compared for another verdict. */
  INCOMPARABLE;

  @Override
  public String toString() {
    return name().toLowerCase(Locale.ROOT);
  }
}
