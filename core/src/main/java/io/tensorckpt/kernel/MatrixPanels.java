package io.tensorckpt.kernel;

import io.tensorckpt.simd.Arithmetic;
import io.tensorckpt.tensor.Cancellation;
import java.util.function.Consumer;

/**
 * Streams a matrix in panels, each of which spans its shorter side and at most {@link #DEPTH}
 * indices of its longer side. Every element is read once.
 */
final class MatrixPanels<A> {
  private static final int DEPTH = 512;

  /** A wide matrix is read in bands of columns. Wider bands need fewer strided passes. */
  private static final int BAND_ELEMENTS = 16 << 20;

  private static final int TILE = 16;

  /** Keeps rows whose length is a power of two from sharing a cache set. */
  private static final int SKEW = 16;

  /**
   * @param start the first index along the longer side
   * @param bySide the values as a {@code side x depth} matrix
   * @param byDepth its transpose
   */
  record Panel<A>(long start, int depth, Product.Matrix<A> bySide, Product.Matrix<A> byDepth) {}

  final Arithmetic<A> arithmetic;
  final int side;

  final StreamedMatrix matrix;
  final double scale;

  private final int maxDepth;

  /**
   * @param scale multiplies every element
   */
  MatrixPanels(Arithmetic<A> arithmetic, StreamedMatrix matrix, double scale) {
    this.arithmetic = arithmetic;
    this.matrix = matrix;
    this.scale = scale;
    side = Math.toIntExact(matrix.getShorterSide());
    maxDepth = (int) Math.min(DEPTH, matrix.getLongerSide());
  }

  /** Returns an upper bound of the elements that {@link #forEach} buffers. */
  static long countBufferedElements(StreamedMatrix matrix) {
    long side = matrix.getShorterSide();
    return side * (matrix.isWide() ? getBandWidth(matrix) : DEPTH)
        + (side + SKEW) * (DEPTH + 3 * SKEW);
  }

  private static int getBandWidth(StreamedMatrix matrix) {
    long panelCount = Math.max(1, BAND_ELEMENTS / matrix.rows() / DEPTH);
    return (int) Math.min(matrix.columns(), panelCount * DEPTH);
  }

  /** Passes each panel to {@code consumer}, in order. It is valid only during that call. */
  void forEach(Consumer<Panel<A>> consumer) {
    if (matrix.isWide()) {
      readColumnBands(consumer);
    } else {
      readRowBands(consumer);
    }
  }

  private void readRowBands(Consumer<Panel<A>> consumer) {
    Block band = new Block(maxDepth, side);
    Block transposed = new Block(side, maxDepth);
    matrix.prefetchAll();
    for (long start = 0; start < matrix.rows(); start += DEPTH) {
      int depth = (int) Math.min(DEPTH, matrix.rows() - start);
      band.readRows(start, depth, 0, side);
      band.transposeInto(transposed, depth, 0, side);
      consumer.accept(new Panel<>(start, depth, transposed.toMatrix(0), band.toMatrix(0)));
    }
  }

  private void readColumnBands(Consumer<Panel<A>> consumer) {
    long columns = matrix.columns();
    int bandWidth = getBandWidth(matrix);
    Block band = new Block(side, bandWidth);
    Block transposed = new Block(maxDepth, side);
    for (long start = 0; start < columns; start += bandWidth) {
      int width = (int) Math.min(bandWidth, columns - start);
      matrix.prefetchColumns(start, width);
      band.readRows(0, side, start, width);
      for (int column = 0; column < width; column += DEPTH) {
        int depth = Math.min(DEPTH, width - column);
        band.transposeInto(transposed, side, column, depth);
        consumer.accept(
            new Panel<>(start + column, depth, band.toMatrix(column), transposed.toMatrix(0)));
      }
    }
  }

  private final class Block {
    private final A values;
    private final int stride;

    Block(int rows, int columns) {
      stride = columns + SKEW;
      values = arithmetic.allocate(Math.multiplyExact(rows, stride));
    }

    void readRows(long firstRow, int rowCount, long firstColumn, int width) {
      for (int row = 0; row < rowCount; row++) {
        Cancellation.throwIfCancelled();
        long offset = (firstRow + row) * matrix.columns() + firstColumn;
        ValueReader.readInto(matrix.values(), offset, values, row * stride, width);
        for (int i = row * stride; scale != 1 && i < row * stride + width; i++) {
          arithmetic.set(values, i, scale * arithmetic.get(values, i));
        }
      }
    }

    void transposeInto(Block target, int rowCount, int firstColumn, int width) {
      for (int row = 0; row < rowCount; row += TILE) {
        transposeStrip(target, row, Math.min(row + TILE, rowCount), firstColumn, width);
      }
    }

    private void transposeStrip(Block target, int from, int to, int firstColumn, int width) {
      for (int column = 0; column < width; column++) {
        for (int row = from; row < to; row++) {
          double value = arithmetic.get(values, row * stride + firstColumn + column);
          arithmetic.set(target.values, column * target.stride + row, value);
        }
      }
    }

    Product.Matrix<A> toMatrix(int firstColumn) {
      return (row, column, count, target, offset) ->
          System.arraycopy(
              values, (int) (row * stride + firstColumn + column), target, offset, count);
    }
  }
}
