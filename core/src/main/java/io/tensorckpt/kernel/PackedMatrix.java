package io.tensorckpt.kernel;

import static io.tensorckpt.simd.Arithmetic.roundUp;

import io.tensorckpt.simd.Arithmetic;

/**
 * A whole right operand in the layout of {@link Arithmetic#multiplyTile}: zero-padded panels of
 * {@link Arithmetic#tileColumns} columns, which are {@code panelSize} elements apart.
 */
record PackedMatrix<A>(A panels, int panelSize, int panelWidth) {
  /** Keeps panels whose size is a power of two from sharing a cache set. */
  private static final int SKEW = 48;

  /** Returns the size of a packed {@code depth x columns} matrix. */
  static long countBytes(Arithmetic<?> arithmetic, long depth, long columns) {
    return arithmetic.dtype.byteCount(
        (depth * arithmetic.tileColumns + SKEW) * countPanels(arithmetic, columns));
  }

  private static int countPanels(Arithmetic<?> arithmetic, long columns) {
    return roundUp((int) ((columns - 1) / arithmetic.tileColumns + 1), Arithmetic.ROW_PANELS);
  }

  static <A> PackedMatrix<A> of(
      Arithmetic<A> arithmetic, Product.Matrix<A> matrix, int depth, int columns) {
    int width = arithmetic.tileColumns;
    int panelSize = depth * width + SKEW;
    int panelCount = countPanels(arithmetic, columns);
    A panels = arithmetic.allocate(panelCount * panelSize);
    A line = arithmetic.allocate(panelCount * width);
    for (int row = 0; row < depth; row++) {
      matrix.read(row, 0, columns, line, 0);
      for (int panel = 0; panel < panelCount; panel++) {
        System.arraycopy(line, panel * width, panels, panel * panelSize + row * width, width);
      }
    }
    return new PackedMatrix<>(panels, panelSize, width);
  }

  /** Returns the index in {@link #panels} of an element. */
  int getOffset(long row, long column) {
    return (int) (column / panelWidth * panelSize + row * panelWidth + column % panelWidth);
  }
}
