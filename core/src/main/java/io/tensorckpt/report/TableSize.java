package io.tensorckpt.report;

/**
 * How many rows a table has.
 *
 * @param shownCount the rows in the text, and those initially visible in a page
 * @param retainedCount all retained rows, which a page's controls can show
 */
public record TableSize(int shownCount, int retainedCount) {
  public static final int DEFAULT_TOP = 10;

  /** With 100 bytes to a row, a browser still opens such a page in seconds. */
  private static final int MAX_PAGE_ROWS = 1_000_000;

  public TableSize {
    if (shownCount < 1) {
      throw new IllegalArgumentException("top must be at least 1, not " + shownCount);
    }
  }

  public static TableSize of(int top, boolean forPage) {
    return new TableSize(top, forPage ? Math.max(top, MAX_PAGE_ROWS) : top);
  }

  TableSize withMinimum(int rows) {
    return new TableSize(Math.max(rows, shownCount), Math.max(rows, retainedCount));
  }
}
