package io.tensorckpt.kernel;

import io.tensorckpt.simd.Arithmetic;

/** An algorithm that multiplies matrices of one size, with its scratch space. Not thread-safe. */
interface Product<A> {
  /** An operand that decodes or gathers its elements on demand. */
  interface Matrix<A> {
    void read(long row, long column, int count, A target, int offset);

    /** Hints that {@code count} rows from {@code row} will be read out of order or repeatedly. */
    default void pinRows(long row, long count) {}
  }

  /** Receives each element of the product once. */
  interface Result<A> {
    void write(int row, int column, int count, A source, int offset);

    /** Returns the initial value of the sums of {@code row}. */
    default double getBias(int row) {
      return 0;
    }

    /**
     * Returns how many leading columns of {@code row} must be computed. It must not decrease with
     * {@code row}.
     */
    default int getRequiredColumnCount(int row) {
      return Integer.MAX_VALUE;
    }
  }

  /**
   * Selects the algorithm for a {@code rows x depth} matrix times a {@code depth x columns} matrix.
   */
  static <A> Product<A> of(Arithmetic<A> arithmetic, int rows, long depth, int columns) {
    if (columns <= MatvecProduct.MAX_COLUMNS && depth >= MatvecProduct.MIN_DEPTH) {
      return new MatvecProduct<>(arithmetic, rows, depth, columns);
    }
    return rows <= VecmatProduct.MAX_ROWS
        ? new VecmatProduct<>(arithmetic, rows, depth, columns)
        : new PackedProduct<>(arithmetic, rows, depth, columns);
  }

  void multiply(Matrix<A> left, Matrix<A> right, Result<A> result);
}
