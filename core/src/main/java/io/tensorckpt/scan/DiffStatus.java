package io.tensorckpt.scan;

import java.util.Locale;

/** How a tensor relates to its base. */
public enum DiffStatus {
  EQUAL,
  CLOSE,
  CHANGED,
  RESIZED,
  RESHAPED,
  ADDED,
  REMOVED,
  /** A whole checkpoint has no counterpart. */
  UNPAIRED,
  /** One side holds a single rank's slice. */
  SLICED,
  UNDECODED,
  ERROR;

  /** Returns whether values were compared. */
  public boolean isCompared() {
    return this == EQUAL || this == CLOSE || this == CHANGED || this == RESIZED;
  }

  @Override
  public String toString() {
    return name().toLowerCase(Locale.ROOT);
  }
}
