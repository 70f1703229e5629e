package io.tensorckpt.transform.compute;

import io.tensorckpt.codec.Decoder;
import io.tensorckpt.io.RangeSink;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.kernel.Values;
import io.tensorckpt.source.ByteSource;
import java.util.Arrays;
import org.jspecify.annotations.Nullable;

/** {@code matrix + scale * kron(outer, inner)}. Both factors are held in memory. */
final class KroneckerUpdate extends ComputedFloats {
  private static final long serialVersionUID = 1;
  private static final int MATRIX = 0;
  private static final int OUTER = 1;
  private static final int INNER = 2;

  private final int outerColumns;
  private final int innerColumns;
  private final float scale;

  /**
   * @param matrix null for zeros
   */
  KroneckerUpdate(
      @Nullable ByteSource matrix,
      ByteSource outer,
      int outerColumns,
      ByteSource inner,
      int innerColumns,
      double scale) {
    super(countElements(outer) * countElements(inner), matrix, outer, inner);
    this.outerColumns = outerColumns;
    this.innerColumns = innerColumns;
    this.scale = (float) scale;
  }

  @Override
  protected void collectInputRanges(long from, long to, RangeSink sink) {
    if (hasInput(MATRIX)) {
      collectPartRanges(MATRIX, from, to, sink);
    }
    collectAllRanges(OUTER, sink);
    collectAllRanges(INNER, sink);
  }

  @Override
  protected Reader openReader(ReadSession session) {
    Values matrix = hasInput(MATRIX) ? openValues(MATRIX, session) : null;
    float[] outer = readFloats(OUTER, session);
    float[] inner = readFloats(INNER, session);
    int innerRows = inner.length / innerColumns;
    long columns = (long) outerColumns * innerColumns;
    float[] factors = new float[Decoder.BATCH_SIZE];
    float[] terms = new float[Decoder.BATCH_SIZE];
    float[] values = new float[Decoder.BATCH_SIZE];
    return createRowwiseReader(
        columns,
        (row, column, destination, destinationOffset, count) -> {
          int outerIndex = (int) (row / innerRows * outerColumns + column / innerColumns);
          int innerStart = (int) (row % innerRows) * innerColumns;
          int innerColumn = (int) (column % innerColumns);
          // Copies give both operands the same index, which the JIT needs to vectorize.
          for (int offset = 0; offset < count; outerIndex++, innerColumn = 0) {
            int length = Math.min(count - offset, innerColumns - innerColumn);
            System.arraycopy(inner, innerStart + innerColumn, terms, offset, length);
            Arrays.fill(factors, offset, offset + length, scale * outer[outerIndex]);
            offset += length;
          }
          if (matrix == null) {
            Arrays.fill(values, 0, count, 0);
          } else {
            matrix.read(row * columns + column, values, 0, count);
          }
          addProducts(factors, terms, values, count);
          System.arraycopy(values, 0, destination, destinationOffset, count);
        });
  }

  private static void addProducts(float[] factors, float[] terms, float[] sums, int count) {
    for (int i = 0; i < count; i++) {
      sums[i] += factors[i] * terms[i];
    }
  }
}
