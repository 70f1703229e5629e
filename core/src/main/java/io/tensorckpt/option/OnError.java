package io.tensorckpt.option;

import io.tensorckpt.io.FileReadException;
import java.util.Locale;

/** What a query does with a file that it cannot read. */
public enum OnError {
  FAIL,
  ROW,
  DROP;

  /**
   * Returns whether {@code failure} fails the query. As in Spark's file sources, only corrupt files
   * are dropped.
   */
  public boolean shouldFail(FileReadException failure) {
    return this == FAIL || (this == DROP && !failure.isCorrupt());
  }

  @Override
  public String toString() {
    return name().toLowerCase(Locale.ROOT);
  }
}
