package io.tensorckpt.simd;

import io.tensorckpt.tensor.Operand;

/**
 * The product of a vector and a float32 matrix that is read in place, without a copy of its rows.
 */
public interface InPlaceMatvec {
  /**
   * Returns {@code matrix * vector} if {@code isMatrixOnLeft}, else {@code vector * matrix}.
   *
   * @param start the element offset in {@code window} of the row-major matrix
   */
  float[] multiply(
      Operand.Window window,
      long start,
      int rowCount,
      int columnCount,
      float[] vector,
      boolean isMatrixOnLeft);
}
