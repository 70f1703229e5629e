package io.tensorckpt.transform.compute;

import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import java.io.Serializable;
import java.util.Arrays;
import java.util.stream.IntStream;

/**
 * A tensor partitioned into blocks that each share a scale. The last block along an axis may be
 * partial.
 *
 * @param blockSize the size of a block along each axis
 */
public record BlockGrid(Shape shape, long[] blockSize) implements Serializable {
  public BlockGrid {
    if (blockSize.length != shape.rank() || Arrays.stream(blockSize).anyMatch(size -> size < 1)) {
      throw new InvalidDataException(
          "shape %s cannot have blocks of %s", shape, Arrays.toString(blockSize));
    }
  }

  /** Creates a grid with the given block sizes along the last axes, and 1 along the others. */
  public static BlockGrid ofLastAxes(Shape shape, long... lastAxesSizes) {
    long[] block = new long[Math.max(shape.rank(), lastAxesSizes.length)];
    Arrays.fill(block, 1);
    System.arraycopy(
        lastAxesSizes, 0, block, block.length - lastAxesSizes.length, lastAxesSizes.length);
    return new BlockGrid(shape, block);
  }

  public static BlockGrid ofSingleBlock(Shape shape) {
    return new BlockGrid(shape, Arrays.stream(shape.dims()).map(dim -> Math.max(1, dim)).toArray());
  }

  /** Returns the block count along each axis. */
  public Shape getBlockCounts() {
    return Shape.of(IntStream.range(0, blockSize.length).mapToLong(this::getBlockCount).toArray());
  }

  private long getBlockCount(int axis) {
    return shape.dim(axis) == 0 ? 0 : (shape.dim(axis) - 1) / blockSize[axis] + 1;
  }

  long getColumnCount() {
    return blockSize.length == 0 ? 1 : shape.dim(blockSize.length - 1);
  }

  long getBlockWidth() {
    return blockSize.length == 0 ? 1 : blockSize[blockSize.length - 1];
  }

  long getBlocksPerRow() {
    return blockSize.length == 0 ? 1 : getBlockCount(blockSize.length - 1);
  }

  /** The index of the block that a row starts in. Rows run along the last axis. */
  long getFirstBlockIndex(long row) {
    long index = 0;
    long stride = getBlocksPerRow();
    for (int axis = blockSize.length - 2; axis >= 0; axis--) {
      index += row % shape.dim(axis) / blockSize[axis] * stride;
      stride *= getBlockCount(axis);
      row /= shape.dim(axis);
    }
    return index;
  }
}
