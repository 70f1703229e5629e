package io.tensorckpt.finding;

import java.util.Locale;

/** The severities of findings, the highest first. */
public enum Severity {
  ERROR,
  WARNING,
  NOTE;

  public boolean isAtLeast(Severity threshold) {
    return compareTo(threshold) <= 0;
  }

  @Override
  public String toString() {
    return name().toLowerCase(Locale.ROOT);
  }
}
