package io.tensorckpt.transform.compute;

import io.tensorckpt.io.RangeSink;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.kernel.Values;
import io.tensorckpt.source.ByteSource;
import java.util.Arrays;
import java.util.List;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * {@code matrix + scale * left * right}, or with several pairs of factors, the elementwise product
 * of their products.
 */
final class LowRankUpdate extends ComputedFloats {
  private static final long serialVersionUID = 2;
  private static final int MATRIX = 0;

  private final int[] ranks;
  private final int columns;
  private final float scale;

  /**
   * @param matrix null for zeros
   * @param factors float32 and not empty: the left and the right factor for each of {@code ranks}
   */
  LowRankUpdate(@Nullable ByteSource matrix, List<ByteSource> factors, int[] ranks, double scale) {
    super(
        countElements(factors.get(0)) / ranks[0] * (countElements(factors.get(1)) / ranks[0]),
        Stream.concat(Stream.of(matrix), factors.stream()).toArray(ByteSource[]::new));
    this.ranks = ranks;
    this.columns = (int) (countElements(factors.get(1)) / ranks[0]);
    this.scale = (float) scale;
  }

  @Override
  protected void collectInputRanges(long from, long to, RangeSink sink) {
    if (hasInput(MATRIX)) {
      collectPartRanges(MATRIX, from, to, sink);
    }
    for (int i = 0; i < ranks.length; i++) {
      collectPartRanges(
          2 * i + 1, from / columns * ranks[i], ((to - 1) / columns + 1) * ranks[i], sink);
      collectAllRanges(2 * i + 2, sink);
    }
  }

  @Override
  protected Reader openReader(ReadSession session) {
    Values matrix = hasInput(MATRIX) ? openValues(MATRIX, session) : null;
    ProductRows[] products = new ProductRows[ranks.length];
    Arrays.setAll(
        products,
        i ->
            new ProductRows(
                openValues(2 * i + 1, session), openValues(2 * i + 2, session), ranks[i], columns));
    float[] values = new float[columns];
    return createRowwiseReader(
        columns,
        (row, column, destination, destinationOffset, count) -> {
          int from = (int) column;
          int to = from + count;
          float[] product = products[0].computeRow(row, from, to);
          for (int i = 1; i < products.length; i++) {
            multiplyElements(products[i].computeRow(row, from, to), product, from, to);
          }
          if (matrix == null) {
            Arrays.fill(values, from, to, 0);
          } else {
            matrix.read(row * columns + column, values, from, count);
          }
          addScaled(product, scale, values, from, to);
          System.arraycopy(values, from, destination, destinationOffset, count);
        });
  }
}
