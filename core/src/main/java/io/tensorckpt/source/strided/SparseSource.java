package io.tensorckpt.source.strided;

import io.tensorckpt.io.ReadSession;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import java.io.IOException;
import java.io.Serializable;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.stream.Stream;

/**
 * The dense form of a sparse tensor. Each stored entry is a contiguous range of elements, located
 * by its indices; duplicate entries are summed. Indices are validated on first read.
 */
public final class SparseSource extends TiledSource {
  private static final long serialVersionUID = 1;

  /** Entries are read in groups of this size. A tile skips the groups that lie outside it. */
  private static final int GROUP_SIZE = 1 << 14;

  private static final int VALUE_BUFFER_BYTES = 64 << 10;

  /**
   * The entries' indices along one axis, as little-endian integers of 4 or 8 bytes.
   *
   * @param size the length of the axis
   * @param compressed whether {@code bytes} holds CSR-style row pointers instead of one index for
   *     each entry
   */
  public record Index(ByteSource bytes, int width, long size, boolean compressed)
      implements Serializable {}

  private final DType dtype;
  private final List<Index> indices;
  private final ByteSource values;
  private final long entryBytes;

  private SparseSource(
      DType dtype, long length, long entryBytes, List<Index> indices, ByteSource values) {
    super(Shape.of(length / dtype.unitBytes(), dtype.unitBytes()));
    this.dtype = dtype;
    this.entryBytes = entryBytes;
    this.indices = List.copyOf(indices);
    this.values = values;
  }

  /** Creates a source from one index for each outer axis. An entry spans the remaining axes. */
  public static ByteSource of(DType dtype, long numel, List<Index> indices, ByteSource values) {
    if (dtype.unitElements() != 1 || dtype == DType.STRING) {
      throw InvalidDataException.unsupported("sparse tensors of dtype %s are unsupported", dtype);
    }
    if (numel == 0) {
      return values.slice(0, 0);
    }
    long length = dtype.byteCount(numel);
    long positionSpace = Shape.of(indices.stream().mapToLong(Index::size).toArray()).numel();
    boolean isConsistent =
        positionSpace > 0
            && numel % positionSpace == 0
            && values.length() % (length / positionSpace) == 0;
    for (Index index : indices) {
      isConsistent =
          isConsistent
              && index.bytes.length() / index.width
                  == (index.compressed
                      ? index.size + 1
                      : values.length() / (length / positionSpace));
    }
    if (!isConsistent) {
      throw new InvalidDataException(
          "the file is damaged: a sparse tensor's indices, values and shape do not match");
    }
    return new SparseSource(dtype, length, length / positionSpace, indices, values);
  }

  /** Creates a source from one int64 row-major position for each value. */
  public static ByteSource fromLinearIndices(
      DType dtype, Shape shape, ByteSource positions, ByteSource values) {
    Index index = new Index(positions, Long.BYTES, shape.numel(), false);
    return of(dtype, shape.numel(), List.of(index), values);
  }

  /** Creates a source from an int64 coordinate matrix of shape [values, rank]. */
  public static ByteSource fromCoordinates(
      DType dtype, Shape shape, ByteSource coordinates, ByteSource values) {
    List<Index> indices = new ArrayList<>();
    for (int axis = 0; axis < shape.rank(); axis++) {
      Shape column = Shape.of(coordinates.length() / Long.BYTES / shape.rank());
      ByteSource bytes =
          StridedSource.of(coordinates, Long.BYTES, axis, column, new long[] {shape.rank()});
      indices.add(new Index(bytes, Long.BYTES, shape.dim(axis), false));
    }
    return of(dtype, shape.numel(), indices, values);
  }

  @Override
  public List<ByteSource> sources() {
    return Stream.concat(indices.stream().map(Index::bytes), Stream.of(values)).toList();
  }

  @Override
  void fillTile(ReadSession session, Tile tile, TileBuffer buffer, PagedBuffer target)
      throws IOException {
    long start = tile.start();
    long end = tile.end();
    byte[] dense = target.getPageAt(0);
    Arrays.fill(dense, 0, (int) tile.length(), (byte) 0);
    long entryCount = values.length() / entryBytes;
    SparseIndex positionSpace =
        session.getOrOpen(this, () -> new SparseIndex(indices, entryCount, GROUP_SIZE));
    ElementAccumulator sum = new ElementAccumulator(dtype, dense);
    ByteBuffer window =
        ByteBuffer.allocate((int) Math.min(VALUE_BUFFER_BYTES, values.length())).limit(0);
    long windowStart = 0;
    for (int group = 0; (long) group * GROUP_SIZE < entryCount; group++) {
      long[] positions =
          positionSpace.readPositions(session, group, start / entryBytes, (end - 1) / entryBytes);
      for (int i = 0; i < positions.length; i++) {
        long entryStart = positions[i] * entryBytes;
        long to = Math.min(end, entryStart + entryBytes);
        for (long cursor = Math.max(start, entryStart); cursor < to; ) {
          long valueOffset = ((long) group * GROUP_SIZE + i) * entryBytes + cursor - entryStart;
          if (valueOffset >= windowStart + window.limit()) {
            windowStart = valueOffset;
            window.clear().limit((int) Math.min(window.capacity(), values.length() - valueOffset));
            values.read(session, valueOffset, window);
          }
          int count = (int) Math.min(to - cursor, windowStart + window.limit() - valueOffset);
          sum.add(window.array(), (int) (valueOffset - windowStart), (int) (cursor - start), count);
          cursor += count;
        }
      }
    }
  }
}
