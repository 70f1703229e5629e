package io.tensorckpt.kernel;

import static io.tensorckpt.simd.Arithmetic.ROWS;

import io.tensorckpt.simd.Arithmetic;
import io.tensorckpt.tensor.Cancellation;

/** Multiplies a few row vectors by a matrix with weighted sums of its rows, each read once. */
final class VecmatProduct<A> implements Product<A> {
  static final int MAX_ROWS = 4;

  private static final int MAX_STEP = 256;
  private static final int MAX_WIDTH = 4 << 10;

  private final Arithmetic<A> arithmetic;
  private final int rows;
  private final long depth;
  private final int columns;
  private final int step;
  private final RowBlock<A> rightRows;
  private final RowBlock<A> sums;
  private final A line;
  private final double[] weights;

  VecmatProduct(Arithmetic<A> arithmetic, int rows, long depth, int columns) {
    this.arithmetic = arithmetic;
    this.rows = rows;
    this.depth = depth;
    this.columns = columns;
    step = Arithmetic.roundUp((int) Math.min(depth, MAX_STEP), ROWS);
    rightRows = new RowBlock<>(arithmetic, ROWS, Math.min(columns, MAX_WIDTH));
    sums = new RowBlock<>(arithmetic, rows, rightRows.columns);
    line = arithmetic.allocate(step);
    weights = new double[sums.rows * step];
  }

  @Override
  public void multiply(Matrix<A> left, Matrix<A> right, Result<A> result) {
    for (int column = 0; column < columns; column += MAX_WIDTH) {
      int width = Math.min(MAX_WIDTH, columns - column);
      for (int row = 0; row < rows; row++) {
        arithmetic.fill(sums.values, row * sums.stride, width, result.getBias(row));
      }
      for (long start = 0; start < depth; start += step) {
        Cancellation.throwIfCancelled();
        int depthCount = (int) Math.min(step, depth - start);
        readWeights(left, start, depthCount);
        for (int processed = 0; processed < depthCount; processed += ROWS) {
          int count = Math.min(ROWS, depthCount - processed);
          for (int i = 0; i < count; i++) {
            right.read(
                start + processed + i, column, width, rightRows.values, i * rightRows.stride);
          }
          rightRows.clearFrom(count);
          rightRows.addWeightedRowsTo(sums, rows, weights, processed, step);
        }
      }
      for (int row = 0; row < rows; row++) {
        result.write(row, column, width, sums.values, row * sums.stride);
      }
    }
  }

  private void readWeights(Matrix<A> left, long start, int depthCount) {
    for (int row = 0; row < rows; row++) {
      left.read(row, start, depthCount, line, 0);
      for (int i = 0; i < step; i++) {
        weights[row * step + i] = i < depthCount ? arithmetic.get(line, i) : 0;
      }
    }
  }
}
