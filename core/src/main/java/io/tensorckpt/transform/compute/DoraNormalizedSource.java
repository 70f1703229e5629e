package io.tensorckpt.transform.compute;

import io.tensorckpt.io.RangeSink;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.kernel.Values;
import io.tensorckpt.source.ByteSource;

/** A matrix whose rows, or columns, are each scaled to a given L2 norm, as DoRA does. */
final class DoraNormalizedSource extends ComputedFloats {
  private static final long serialVersionUID = 1;
  private static final int MATRIX = 0;
  private static final int NORMS = 1;

  private final int columns;
  private final boolean byColumn;

  DoraNormalizedSource(ByteSource matrix, int columns, ByteSource norms, boolean byColumn) {
    super(countElements(matrix), matrix, norms);
    this.columns = columns;
    this.byColumn = byColumn;
  }

  @Override
  protected void collectInputRanges(long from, long to, RangeSink sink) {
    if (byColumn) {
      collectAllRanges(MATRIX, sink);
    }
    collectPartRanges(MATRIX, from / columns * columns, ((to - 1) / columns + 1) * columns, sink);
    collectAllRanges(NORMS, sink);
  }

  @Override
  protected Reader openReader(ReadSession session) {
    Values values = openValues(MATRIX, session);
    float[] targetNorms = readFloats(NORMS, session);
    return byColumn
        ? createColumnReader(values, targetNorms)
        : createRowReader(values, targetNorms);
  }

  private Reader createRowReader(Values values, float[] targetNorms) {
    float[] rowValues = new float[columns];
    long[] currentRow = {-1};
    return createRowwiseReader(
        columns,
        (row, column, destination, destinationOffset, count) -> {
          if (currentRow[0] != row) {
            currentRow[0] = -1;
            values.read(row * columns, rowValues, 0, columns);
            double sumOfSquares = 0;
            for (double value : rowValues) {
              sumOfSquares += value * value;
            }
            float factor = (float) (targetNorms[(int) row] / Math.sqrt(sumOfSquares));
            for (int i = 0; i < columns; i++) {
              rowValues[i] *= factor;
            }
            currentRow[0] = row;
          }
          System.arraycopy(rowValues, (int) column, destination, destinationOffset, count);
        });
  }

  /** Reads the whole matrix once, to compute the column norms. */
  private Reader createColumnReader(Values values, float[] targetNorms) {
    double[] sumOfSquares = new double[columns];
    float[] factors = new float[columns];
    for (long first = 0; first < countElements(this); first += columns) {
      values.read(first, factors, 0, columns);
      for (int i = 0; i < columns; i++) {
        sumOfSquares[i] += (double) factors[i] * factors[i];
      }
    }
    for (int i = 0; i < columns; i++) {
      factors[i] = (float) (targetNorms[i] / Math.sqrt(sumOfSquares[i]));
    }
    return createRowwiseReader(
        columns,
        (row, column, destination, destinationOffset, count) -> {
          values.read(row * columns + column, destination, destinationOffset, count);
          for (int i = 0; i < count; i++) {
            destination[destinationOffset + i] *= factors[(int) column + i];
          }
        });
  }

  @Override
  public boolean supportsRandomAccess() {
    return false;
  }
}
