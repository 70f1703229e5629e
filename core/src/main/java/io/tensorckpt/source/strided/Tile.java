package io.tensorckpt.source.strided;

import io.tensorckpt.tensor.Shape;
import org.jspecify.annotations.Nullable;

/**
 * A box of a row-major byte array that is also one contiguous range of it.
 *
 * @param axis the outermost axis that it may span
 * @param rowBytes the stride of that axis in bytes
 */
record Tile(long[] origin, long[] extent, long start, long length, int axis, long rowBytes) {
  private static Tile of(Shape array, int axis, long start, long length) {
    long[] origin = new long[array.rank()];
    long[] extent = array.dims();
    for (int i = 0; i <= axis; i++) {
      origin[i] = start / array.stride(i) % array.dim(i);
      extent[i] = i < axis ? 1 : length / array.stride(i);
    }
    return new Tile(origin, extent, start, length, axis, array.stride(axis));
  }

  /** Returns the tile of at most {@code maxBytes} that contains {@code position}. */
  static Tile findContaining(Shape array, long maxBytes, long position) {
    int axis = findOutermostAxis(array, maxBytes);
    long rowBytes = array.stride(axis);
    long span = rowBytes * array.dim(axis);
    long fullTileBytes = maxBytes / rowBytes * rowBytes;
    long start = position - position % span % fullTileBytes;
    return of(array, axis, start, Math.min(fullTileBytes, span - start % span));
  }

  /** Returns the tile that equals the range, or null if the range is not a box. */
  static @Nullable Tile fromRange(Shape array, long start, long length) {
    if (length == 0) {
      return null;
    }
    int axis = findOutermostAxis(array, length);
    long rowBytes = array.stride(axis);
    long span = rowBytes * array.dim(axis);
    boolean isBox =
        start % rowBytes == 0 && length % rowBytes == 0 && start % span + length <= span;
    return isBox ? of(array, axis, start, length) : null;
  }

  private static int findOutermostAxis(Shape array, long bytes) {
    int axis = 0;
    while (array.stride(axis) > bytes) {
      axis++;
    }
    return axis;
  }

  long end() {
    return start + length;
  }
}
