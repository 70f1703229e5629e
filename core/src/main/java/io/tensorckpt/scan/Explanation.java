package io.tensorckpt.scan;

import java.util.Locale;

/** An exact operation that turns the base into the loaded tensor, within rounding. */
public enum Explanation {
  ROUNDED,
  TRANSPOSED,
  /** Its rows or its columns are reordered. */
  PERMUTED,
  SCALED,
  OFFSET,
  /** It equals another tensor of the base. */
  MOVED,
  ZEROED,
  FOLDED_BATCH_NORM;

  @Override
  public String toString() {
    return name().toLowerCase(Locale.ROOT);
  }
}
