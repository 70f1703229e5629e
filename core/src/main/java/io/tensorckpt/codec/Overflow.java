package io.tensorckpt.codec;

import java.util.Locale;

/** What a cast does with a finite value that would become NaN or Inf in the target dtype. */
public enum Overflow {
  ERROR,
  /** Clamps to the nearest finite value. */
  SATURATE,
  ALLOW;

  @Override
  public String toString() {
    return name().toLowerCase(Locale.ROOT);
  }
}
