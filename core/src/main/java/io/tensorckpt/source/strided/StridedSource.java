package io.tensorckpt.source.strided;

import io.tensorckpt.io.FileRange;
import io.tensorckpt.io.RangeSink;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.FileSource;
import io.tensorckpt.source.HeaderPrefixedSource;
import io.tensorckpt.source.stream.DecodedSource;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Operand;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.tensor.StridedAxes;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.List;
import java.util.Objects;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/**
 * The contiguous form of a strided view. Internally, an element's bytes are one more axis, so all
 * sizes are in bytes.
 *
 * <p>The leading axes that only advance through the source divide it into <em>slabs</em>. If a tile
 * can hold whole slabs, the source is read once, sequentially. A slab that is larger than a tile is
 * partly reread for each tile, from a spill file if rereading the source is slow.
 */
public final class StridedSource extends TiledSource {
  private static final long serialVersionUID = 1;

  /** Below this size, the system call costs more than the copy. */
  private static final int MIN_EFFICIENT_READ_BYTES = 4 << 10;

  private final ByteSource source;
  private final long[] strides;
  private final long slabBytes;
  private final long slabSpan;

  private StridedSource(ByteSource source, Shape shape, long[] strides) {
    super(shape);
    this.source = source;
    this.strides = strides;
    long bytes = 1;
    long span = 1;
    // A slab starts at the outermost axis whose stride is less than the span of its inner axes.
    long innerSlabBytes = 1;
    long innerSlabSpan = 1;
    for (int axis = strides.length - 1; axis >= 0; axis--) {
      boolean forward = strides[axis] >= span;
      bytes *= shape.dim(axis);
      span += (shape.dim(axis) - 1) * strides[axis];
      innerSlabBytes = forward ? innerSlabBytes : bytes;
      innerSlabSpan = forward ? innerSlabSpan : span;
    }
    this.slabBytes = innerSlabBytes;
    this.slabSpan = innerSlabSpan;
  }

  /**
   * Element {@code i} is the storage's element {@code offsetElements + sum(i[d] * strides[d])}. A
   * contiguous view is a plain slice. An element may be of any size: a block, or a whole row.
   */
  public static ByteSource of(
      ByteSource storage, int elementBytes, long offsetElements, Shape shape, long[] strides) {
    if (strides.length != shape.rank()) {
      throw new InvalidDataException(
          "expected one stride for each axis of shape %s; got %s", shape, Arrays.toString(strides));
    }
    if (shape.numel() == 0 || elementBytes == 0) {
      return storage.slice(0, 0);
    }
    long span = computeSpan(storage.length() / elementBytes, offsetElements, shape, strides);
    long[] dims = Arrays.copyOf(shape.dims(), shape.rank() + 1);
    long[] steps = new long[dims.length];
    dims[shape.rank()] = elementBytes;
    Arrays.setAll(steps, axis -> axis < strides.length ? strides[axis] * elementBytes : 1);
    return simplify(storage.slice(offsetElements * elementBytes, span * elementBytes), dims, steps);
  }

  /** Copies a strided view of {@code input} to {@code destination}. Strides are in elements. */
  public static void copy(
      Operand.Window from, int elementBytes, Shape shape, long[] strides, byte[] destination) {
    if (destination.length == 0) {
      return;
    }
    List<StridedCopy.Axis> box = new ArrayList<>(List.of(new StridedCopy.Axis(elementBytes, 1, 1)));
    for (int axis = 0; axis < strides.length; axis++) {
      box.add(
          new StridedCopy.Axis(
              shape.dim(axis), strides[axis] * elementBytes, shape.stride(axis) * elementBytes));
    }

    try {
      new StridedCopy()
          .copy(new StridedCopy.Source(from::copy, false), 0, box, PagedBuffer.of(destination), 0);
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  private static long computeSpan(long storageElements, long offset, Shape shape, long[] strides) {
    long remaining = offset < 0 ? -1 : storageElements - offset - 1;
    for (int axis = 0; axis < strides.length && remaining >= 0; axis++) {
      long steps = shape.dim(axis) - 1;
      boolean fits = steps == 0 || (strides[axis] >= 0 && strides[axis] <= remaining / steps);
      remaining = fits ? remaining - steps * strides[axis] : -1;
    }
    if (remaining < 0) {
      throw new InvalidDataException(
          "the file is damaged: a view of shape %s, strides %s and offset %d reaches outside its"
              + " storage of %d elements",
          shape, Arrays.toString(strides), offset, storageElements);
    }
    return storageElements - offset - remaining;
  }

  /** Drops axes of length one and merges contiguous axes. */
  private static ByteSource simplify(ByteSource source, long[] dims, long[] steps) {
    StridedAxes axes = new StridedAxes(dims, steps).coalesceAxes();
    return axes.dims().length == 1 && axes.strides()[0] == 1
        ? source
        : new StridedSource(source, Shape.of(axes.dims()), axes.strides());
  }

  @Override
  public List<ByteSource> sources() {
    return List.of(source);
  }

  @Override
  public ByteSource toUnordered() {
    int[] order =
        IntStream.range(0, strides.length)
            .boxed()
            .sorted(Comparator.comparingLong(a -> strides[a] == 0 ? Long.MIN_VALUE : -strides[a]))
            .mapToInt(Integer::intValue)
            .toArray();
    ByteSource sorted =
        simplify(
            source,
            Arrays.stream(order).mapToLong(shape::dim).toArray(),
            Arrays.stream(order).mapToLong(axis -> strides[axis]).toArray());
    return sorted instanceof StridedSource ? sorted : sorted.toUnordered();
  }

  /**
   * A large slab that is slow to reread is sequential; otherwise each task would spill all of it.
   */
  @Override
  public @Nullable ByteSource findSequentialSource() {
    ByteSource stream = source.findSequentialSource();
    return stream == null && slabBytes > LARGE_TILE_BYTES && isSlowToReread(source) ? this : stream;
  }

  /** Each chunk or group of chunks is a separate view, so that no row is materialized twice. */
  @Override
  public List<ByteSource> split(long offset, long count, long chunkBytes) {
    Tile box = Tile.fromRange(shape, offset, count);
    if (box == null
        || count <= chunkBytes
        || count % slabBytes != 0
        || chunkBytes % box.rowBytes() != 0) {
      return super.split(offset, count, chunkBytes);
    }
    long groupBytes = slabBytes <= chunkBytes ? chunkBytes : chooseGroupBytes(box, chunkBytes);
    if (findSequentialSource() != null || (slabBytes > groupBytes && isSlowToReread(source))) {
      return super.split(offset, count, chunkBytes);
    }
    List<ByteSource> chunks = new ArrayList<>();
    for (long processed = 0; processed < count; processed += groupBytes) {
      ByteSource group = sliceBox(offset + processed, Math.min(groupBytes, count - processed));
      if (group instanceof StridedSource rows && group.length() > chunkBytes) {
        chunks.addAll(new ChunkGroup(rows, (int) chunkBytes).split(0, group.length(), chunkBytes));
      } else {
        chunks.addAll(group.split(0, group.length(), chunkBytes));
      }
    }
    return chunks;
  }

  /** Returns the size of a chunk group that allows long source reads, within the memory limit. */
  private long chooseGroupBytes(Tile box, long chunkBytes) {
    long rows = MIN_EFFICIENT_READ_BYTES / Math.max(1, strides[box.axis()]);
    long preferredBytes =
        isSlowToReread(source)
            ? box.length()
            : Math.min(rows, box.extent()[box.axis()]) * box.rowBytes();
    return Math.max(
            1, Math.min((preferredBytes - 1) / chunkBytes + 1, ChunkGroup.MAX_BYTES / chunkBytes))
        * chunkBytes;
  }

  private ByteSource sliceBox(long offset, long count) {
    long[] extent = Objects.requireNonNull(Tile.fromRange(shape, offset, count)).extent();
    return of(source, 1, toSourceOffset(offset), Shape.of(extent), strides);
  }

  @Override
  public void collectFileRanges(long position, long count, RangeSink sink) {
    if (count > 0) {
      long from = getSlabOffset(getTileAt(position).start());
      long to = getSlabOffset(getTileAt(position + count - 1).end() - 1) + slabSpan;
      double fraction = Math.min(1, (double) count / (double) (to - from));
      source.collectFileRanges(
          from, to - from, fraction == 1 ? sink : new FractionalSink(sink, fraction));
    }
  }

  @Override
  void fillTile(ReadSession session, Tile tile, TileBuffer buffer, PagedBuffer target)
      throws IOException {
    List<StridedCopy.Axis> box = new ArrayList<>();
    for (int axis = 0; axis < strides.length; axis++) {
      box.add(new StridedCopy.Axis(tile.extent()[axis], strides[axis], shape.stride(axis)));
    }
    ByteSource content = HeaderPrefixedSource.resolveHeader(session, source);
    boolean isSlow = isSlowToReread(source);
    StridedCopy.Source from =
        isSlow && tile.length() < slabBytes
            ? new StridedCopy.Source(
                buffer.spill.openReader(session, source, getSlabOffset(tile.start()), slabSpan),
                false)
            : new StridedCopy.Source(
                (cursor, destination) -> content.read(session, cursor, destination), isSlow);
    buffer.stridedCopy.copy(from, toSourceOffset(tile.start()), box, target, 0);
  }

  @Override
  Tile getTileAt(long position) {
    return Tile.findContaining(
        shape, Math.max(SMALL_TILE_BYTES, Math.min(slabBytes, LARGE_TILE_BYTES)), position);
  }

  /** Reports a whole span, of which only {@code fraction} is used. */
  private record FractionalSink(RangeSink sink, double fraction) implements RangeSink {
    @Override
    public void accept(FileRange range) {
      sink.accept(range);
    }

    @Override
    public RangeSink forInput(Object key) {
      return new FractionalSink(sink.forInput(key), fraction);
    }

    @Override
    public void acceptArchiveEntry(Object member, long count) {
      sink.acceptArchiveEntry(member, (long) Math.ceil((double) count * fraction));
    }
  }

  private long getSlabOffset(long position) {
    return toSourceOffset(position - position % slabBytes);
  }

  private long toSourceOffset(long position) {
    long offset = 0;
    for (int axis = strides.length - 1; axis >= 0; axis--) {
      offset += position % shape.dim(axis) * strides[axis];
      position /= shape.dim(axis);
    }
    return offset;
  }

  private static boolean isSlowToReread(ByteSource bytes) {
    if (bytes instanceof FileSource range) {
      return !range.file().isLocal();
    }
    return bytes instanceof TiledSource
        || bytes instanceof DecodedSource
        || bytes.sources().stream().anyMatch(StridedSource::isSlowToReread);
  }
}
