package io.tensorckpt.kernel;

import io.tensorckpt.simd.Arithmetic;
import io.tensorckpt.tensor.Tensor;

/** A matrix times its own transpose is symmetric, so only the lower half needs computing. */
final class Symmetry {
  /** In a smaller product, comparing the operands costs about as much as it saves. */
  private static final int MIN_SIDE = 192;

  private static final int MIN_DEPTH = 32;
  private static final int TILE = 64;

  private Symmetry() {}

  /**
   * Returns whether {@code right} is the transpose of {@code left}. It stops at the first mismatch.
   */
  static <A> boolean isTransposePair(
      Arithmetic<A> arithmetic,
      Product.Matrix<A> left,
      Product.Matrix<A> right,
      long rows,
      long depth,
      long columns) {
    if (rows != columns || rows < MIN_SIDE || depth < MIN_DEPTH) {
      return false;
    }
    right.pinRows(0, depth);
    A tile = arithmetic.allocate(TILE * TILE);
    A line = arithmetic.allocate(TILE);
    for (long firstRow = 0; firstRow < rows; firstRow += TILE) {
      int height = (int) Math.min(TILE, rows - firstRow);
      left.pinRows(firstRow, height);
      for (long start = 0; start < depth; start += TILE) {
        int depthCount = (int) Math.min(TILE, depth - start);
        for (int i = 0; i < depthCount; i++) {
          right.read(start + i, firstRow, height, tile, i * TILE);
        }
        for (int row = 0; row < height; row++) {
          left.read(firstRow + row, start, depthCount, line, 0);
          for (int i = 0; i < depthCount; i++) {
            if (arithmetic.get(line, i) != arithmetic.get(tile, i * TILE + row)) {
              return false;
            }
          }
        }
      }
    }
    return true;
  }

  /** Copies the lower triangle to the upper, in the square matrix at element {@code start}. */
  static void mirrorLowerTriangle(Tensor tensor, int start, int side) {
    int elementBytes = tensor.dtype().unitBytes();
    byte[] data = tensor.data();
    for (int firstRow = 0; firstRow < side; firstRow += TILE) {
      int bottom = Math.min(firstRow + TILE, side);
      for (int column = 0; column < bottom - 1; column++) {
        int row = Math.max(firstRow, column + 1);
        int from = start + row * side + column;
        Elements.gather(
            elementBytes, data, from, side, data, start + column * side + row, bottom - row);
      }
    }
  }
}
