package io.tensorckpt.kernel;

import static io.tensorckpt.simd.Arithmetic.ROWS;

import io.tensorckpt.simd.Arithmetic;
import io.tensorckpt.tensor.Cancellation;
import java.util.Arrays;

/** Multiplies a matrix by a few column vectors with dot products, reading the left operand once. */
final class MatvecProduct<A> implements Product<A> {
  static final int MAX_COLUMNS = 8;

  /** Below this depth, reducing a register's lanes costs more than the padding of a tile. */
  static final int MIN_DEPTH = 32;

  private static final int MAX_STEP = 16 << 10;
  private static final int MAX_HEIGHT = 4 << 10;

  private final Arithmetic<A> arithmetic;
  private final int rows;
  private final long depth;
  private final int columns;
  private final int step;
  private final int bandRows;
  private final RowBlock<A> leftRows;
  private final RowBlock<A> vectors;
  private final A line;
  private final double[] sums;

  MatvecProduct(Arithmetic<A> arithmetic, int rows, long depth, int columns) {
    this.arithmetic = arithmetic;
    this.rows = rows;
    this.depth = depth;
    this.columns = columns;
    step = (int) Math.min(depth, MAX_STEP);
    bandRows = Arithmetic.roundUp(Math.min(rows, MAX_HEIGHT), ROWS);
    leftRows = new RowBlock<>(arithmetic, ROWS, step);
    vectors = new RowBlock<>(arithmetic, columns, step);
    line = arithmetic.allocate(columns);
    sums = new double[vectors.rows * bandRows];
  }

  @Override
  public void multiply(Matrix<A> left, Matrix<A> right, Result<A> result) {
    for (int firstRow = 0; firstRow < rows; firstRow += bandRows) {
      int height = Math.min(bandRows, rows - firstRow);
      Arrays.fill(sums, 0);
      for (long start = 0; start < depth; start += step) {
        Cancellation.throwIfCancelled();
        int depthCount = (int) Math.min(step, depth - start);
        if (firstRow == 0 || depth > step) {
          gatherVectors(right, start, depthCount);
        }
        for (int row = 0; row < height; row += ROWS) {
          for (int i = 0; i < Math.min(ROWS, height - row); i++) {
            left.read(firstRow + row + i, start, depthCount, leftRows.values, i * leftRows.stride);
            leftRows.clearTail(i, depthCount);
          }
          leftRows.addDotProducts(vectors, columns, sums, row, bandRows);
        }
      }
      for (int row = 0; row < height; row++) {
        for (int column = 0; column < columns; column++) {
          arithmetic.set(
              line, column, result.getBias(firstRow + row) + sums[column * bandRows + row]);
        }
        result.write(firstRow + row, 0, columns, line, 0);
      }
    }
  }

  private void gatherVectors(Matrix<A> right, long start, int depthCount) {
    for (int i = 0; i < depthCount; i++) {
      right.read(start + i, 0, columns, line, 0);
      for (int column = 0; column < columns; column++) {
        vectors.set(column, i, arithmetic.get(line, column));
      }
    }
    for (int column = 0; column < columns; column++) {
      vectors.clearTail(column, depthCount);
    }
  }
}
