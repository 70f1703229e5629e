package io.tensorckpt.source.strided;

import io.tensorckpt.io.RangeSink;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.ConcatenatedSource;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import java.io.IOException;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Objects;
import java.util.SplittableRandom;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/** A tensor that is stored as row-major boxes. Internally, all sizes are in bytes. */
public final class ShardedSource extends TiledSource {
  private static final long serialVersionUID = 1;

  /** One shard. {@code origin} is a {@code Shape} so that it is validated as non-negative. */
  public record Box(Shape origin, Shape size, ByteSource data) implements Serializable {
    private long end(int axis) {
      return origin.dim(axis) + size.dim(axis);
    }
  }

  /** The intersection of a box and a tile, which is one contiguous range of the box. */
  private record Overlap(long sourceOffset, long targetOffset, List<StridedCopy.Axis> axes) {
    long length() {
      return axes.stream().mapToLong(StridedCopy.Axis::count).reduce(1, Math::multiplyExact);
    }
  }

  private final List<Box> boxes;

  private ShardedSource(Shape shape, List<Box> boxes) {
    super(shape);
    this.boxes = boxes;
  }

  /** Throws unless {@code boxes} cover {@code shape} exactly once. */
  public static ByteSource of(Shape shape, int elementBytes, List<Box> boxes) {
    List<Box> nonEmpty =
        boxes.stream()
            .filter(box -> box.size.numel() > 0)
            .sorted((a, b) -> Arrays.compare(a.origin.dims(), b.origin.dims()))
            .toList();
    checkCoverage(shape, nonEmpty);
    return ofBytes(
        appendAxis(shape, elementBytes),
        nonEmpty.stream()
            .map(box ->
                new Box(appendAxis(box.origin, 0), appendAxis(box.size, elementBytes), box.data))
            .toList());
  }

  private static ByteSource ofBytes(Shape shape, List<Box> boxes) {
    return boxes.stream().allMatch(box -> isContiguous(shape, box.size))
        ? ConcatenatedSource.of(boxes.stream().map(Box::data).toList())
        : new ShardedSource(shape, boxes);
  }

  private static Shape appendAxis(Shape shape, long innermost) {
    long[] dims = Arrays.copyOf(shape.dims(), shape.rank() + 1);
    dims[shape.rank()] = innermost;
    return Shape.of(dims);
  }

  private static boolean isContiguous(Shape whole, Shape box) {
    return IntStream.range(0, whole.rank())
        .allMatch(axis -> box.dim(axis) == 1 || box.stride(axis) == whole.stride(axis));
  }

  /**
   * Checks that the volumes sum to the whole, both with plain and with hashed coordinates. The
   * hashed sum detects a gap that an overlap compensates for, without comparing all pairs.
   */
  private static void checkCoverage(Shape shape, List<Box> boxes) {
    Box whole = new Box(Shape.of(new long[shape.rank()]), shape, ConcatenatedSource.of(List.of()));
    long missing = shape.numel();
    long hashedVolume = computeHashedVolume(whole);
    boolean inside = true;
    for (Box box : boxes) {
      inside &= box.origin.rank() == shape.rank() && box.size.rank() == shape.rank();
      for (int axis = 0; inside && axis < shape.rank(); axis++) {
        inside = box.origin.dim(axis) <= shape.dim(axis) - box.size.dim(axis);
      }
      missing -= box.size.numel();
      hashedVolume -= inside ? computeHashedVolume(box) : 0;
    }
    if (!inside || missing != 0 || hashedVolume != 0) {
      throw new InvalidDataException(
          "the checkpoint is incomplete or damaged: the chunks do not cover shape %s exactly once",
          shape);
    }
  }

  private static long computeHashedVolume(Box box) {
    long volume = 1;
    for (int axis = 0; axis < box.size.rank(); axis++) {
      volume *= hashCoordinate(axis, box.end(axis)) - hashCoordinate(axis, box.origin.dim(axis));
    }
    return volume;
  }

  private static long hashCoordinate(int axis, long index) {
    return new SplittableRandom(index * Shape.MAX_RANK + axis).nextLong();
  }

  @Override
  public List<ByteSource> sources() {
    return boxes.stream().map(Box::data).toList();
  }

  /** A range that is a union of boxes, such as one layer of a stack, references only those. */
  @Override
  public ByteSource slice(long offset, long count) {
    checkRange(offset, count);
    Tile range = count == 0 || count == length() ? null : Tile.fromRange(shape, offset, count);
    if (range == null) {
      return super.slice(offset, count);
    }
    List<Box> inside = new ArrayList<>();
    for (Box box : boxes) {
      if (intersects(range, box)) {
        if (Objects.requireNonNull(findOverlap(range, box)).length() < box.size.numel()) {
          return super.slice(offset, count);
        }
        long[] origin = box.origin.dims();
        Arrays.setAll(origin, axis -> origin[axis] - range.origin()[axis]);
        inside.add(new Box(Shape.of(origin), box.size, box.data));
      }
    }
    return ofBytes(Shape.of(range.extent()), inside);
  }

  private static boolean intersects(Tile tile, Box box) {
    for (int axis = 0; axis < box.size.rank(); axis++) {
      if (box.end(axis) <= tile.origin()[axis]
          || box.origin.dim(axis) >= tile.origin()[axis] + tile.extent()[axis]) {
        return false;
      }
    }
    return true;
  }

  @Override
  public ByteSource toUnordered() {
    return ConcatenatedSource.of(boxes.stream().map(box -> box.data.toUnordered()).toList());
  }

  @Override
  public void collectFileRanges(long position, long count, RangeSink sink) {
    for (long cursor = position; cursor < position + count; ) {
      Tile tile = getTileAt(cursor);
      for (Box box : boxes) {
        Overlap overlap = findOverlap(tile, box);
        if (overlap != null) {
          box.data.collectFileRanges(overlap.sourceOffset, overlap.length(), sink);
        }
      }
      cursor = tile.end();
    }
  }

  @Override
  void fillTile(ReadSession session, Tile tile, TileBuffer buffer, PagedBuffer target)
      throws IOException {
    for (Box box : boxes) {
      Overlap overlap = findOverlap(tile, box);
      if (overlap != null) {
        StridedCopy.Reader reader =
            (cursor, destination) -> box.data.read(session, cursor, destination);
        buffer.stridedCopy.copy(
            new StridedCopy.Source(reader, true),
            overlap.sourceOffset,
            overlap.axes,
            target,
            overlap.targetOffset);
      }
    }
  }

  private @Nullable Overlap findOverlap(Tile tile, Box box) {
    List<StridedCopy.Axis> axes = new ArrayList<>();
    long sourceOffset = 0;
    long targetOffset = 0;
    for (int axis = 0; axis < shape.rank(); axis++) {
      long first = Math.max(tile.origin()[axis], box.origin.dim(axis));
      long count = Math.min(tile.origin()[axis] + tile.extent()[axis], box.end(axis)) - first;
      if (count <= 0) {
        return null;
      }
      axes.add(new StridedCopy.Axis(count, box.size.stride(axis), shape.stride(axis)));
      sourceOffset += (first - box.origin.dim(axis)) * box.size.stride(axis);
      targetOffset += (first - tile.origin()[axis]) * shape.stride(axis);
    }
    return new Overlap(sourceOffset, targetOffset, axes);
  }
}
