package io.tensorckpt.kernel;

/** A row-major matrix whose elements are read on demand. */
public record StreamedMatrix(long rows, long columns, Values values) {
  private static final int BATCH_SIZE = 8 << 10;

  public long getShorterSide() {
    return Math.min(rows, columns);
  }

  long getLongerSide() {
    return Math.max(rows, columns);
  }

  boolean isWide() {
    return columns > rows;
  }

  /** Hints that all elements will be read in order. */
  public void prefetchAll() {
    values.prefetch(0, rows * columns);
  }

  /** Hints that {@code count} columns from {@code firstColumn} will be read, row by row. */
  void prefetchColumns(long firstColumn, long count) {
    if (count == columns) {
      prefetchAll();
      return;
    }
    for (long row = 0; row < rows; row++) {
      values.prefetch(row * columns + firstColumn, count);
    }
  }

  /** Reads all elements and returns the largest magnitude, or NaN if an element is NaN. */
  double findMaxMagnitude() {
    long numel = rows * columns;
    prefetchAll();
    double[] batch = new double[(int) Math.min(BATCH_SIZE, numel)];
    long largest = 0;
    for (long offset = 0; offset < numel; offset += BATCH_SIZE) {
      int count = (int) Math.min(BATCH_SIZE, numel - offset);
      values.read(offset, batch, 0, count);
      for (int i = 0; i < count; i++) {
        // Magnitudes have the same order as their bit patterns, with NaN the largest.
        largest = Math.max(largest, Double.doubleToRawLongBits(batch[i]) & Long.MAX_VALUE);
      }
    }
    return Double.longBitsToDouble(largest);
  }
}
