package io.tensorckpt.diff;

import java.util.Locale;

/** How a diff finds a tensor's counterpart. */
public enum AlignMode {
  EXACT,
  NAMES,
  /** As {@link #NAMES}, and as {@link #VALUES} if names pair under half of the base. */
  AUTO,
  VALUES;

  @Override
  public String toString() {
    return name().toLowerCase(Locale.ROOT);
  }
}
