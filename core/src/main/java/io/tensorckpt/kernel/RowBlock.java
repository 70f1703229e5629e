package io.tensorckpt.kernel;

import io.tensorckpt.simd.Arithmetic;

/**
 * A few matrix rows, with the two products that suit a skinny operand: they do no packing and read
 * each row once. Rows are zero-padded, so that the inner loops have no tail. Both blocks of a
 * product must have the same column count.
 */
final class RowBlock<A> {
  /** Columns per call of the inner loop. Four rows of them stay in the L1 cache. */
  static final int BATCH_SIZE = 1024;

  final A values;
  final int rows;
  final int columns;
  final int stride;
  private final Arithmetic<A> arithmetic;
  private final int paddedLength;

  RowBlock(Arithmetic<A> arithmetic, int rows, int columns) {
    this.arithmetic = arithmetic;
    this.rows = Arithmetic.roundUp(rows, Arithmetic.ROWS);
    this.columns = columns;
    this.paddedLength = Arithmetic.roundUp(columns, arithmetic.lanes);
    this.stride = paddedLength;
    this.values = arithmetic.allocate(Math.multiplyExact(this.rows, stride));
  }

  double get(int row, int column) {
    return arithmetic.get(values, row * stride + column);
  }

  void set(int row, int column, double value) {
    arithmetic.set(values, row * stride + column, value);
  }

  void copyRow(int row, RowBlock<A> target, int targetRow) {
    System.arraycopy(values, row * stride, target.values, targetRow * stride, columns);
  }

  void scale(int row, double factor) {
    for (int column = 0; column < columns; column++) {
      set(row, column, get(row, column) * factor);
    }
  }

  double computeNorm(int row) {
    double sum = 0;
    for (int column = 0; column < columns; column++) {
      sum += get(row, column) * get(row, column);
    }
    return Math.sqrt(sum);
  }

  /** Zeroes {@code row} and all later rows. */
  void clearFrom(int row) {
    arithmetic.fill(values, row * stride, (rows - row) * stride, 0);
  }

  /** Zeroes {@code row} from {@code column} to its end. */
  void clearTail(int row, int column) {
    arithmetic.fill(values, row * stride + column, paddedLength - column, 0);
  }

  /**
   * Adds to {@code sums[offset + v * sumStride + r]} the dot product of row {@code r} of this block
   * and row {@code v} of {@code vectors}, for {@code v} below {@code count} rounded up to even.
   */
  void addDotProducts(RowBlock<A> vectors, int count, double[] sums, int offset, int sumStride) {
    for (int row = 0; row < rows; row += Arithmetic.ROWS) {
      for (int column = 0; column < paddedLength; column += BATCH_SIZE) {
        for (int v = 0; v < count; v += Arithmetic.VECTORS) {
          arithmetic.addDotProducts(
              Math.min(BATCH_SIZE, paddedLength - column),
              stride,
              values,
              row * stride + column,
              vectors.values,
              v * stride + column,
              sums,
              offset + v * sumStride + row,
              sumStride);
        }
      }
    }
  }

  /**
   * Adds this block's rows to those of {@code vectors}, with {@code weights} indexed like the sums
   * of {@link #addDotProducts}.
   */
  void addWeightedRowsTo(
      RowBlock<A> vectors, int count, double[] weights, int offset, int weightStride) {
    for (int column = 0; column < paddedLength; column += BATCH_SIZE) {
      for (int row = 0; row < rows; row += Arithmetic.ROWS) {
        for (int v = 0; v < count; v += Arithmetic.VECTORS) {
          arithmetic.addWeightedRows(
              Math.min(BATCH_SIZE, paddedLength - column),
              stride,
              values,
              row * stride + column,
              vectors.values,
              v * stride + column,
              weights,
              offset + v * weightStride + row,
              weightStride);
        }
      }
    }
  }
}
