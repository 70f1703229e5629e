package io.tensorckpt.aggregate;

import io.tensorckpt.io.ReadSession;
import io.tensorckpt.kernel.AxisSlices;
import io.tensorckpt.source.InlineSource;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.source.strided.StridedSource;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.tensor.Tensor;
import java.io.Serializable;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;

/**
 * Aggregates tensors of one shape into one state per index of an axis. It reads them once, a tile
 * at a time, and transposes each tile so that the values of an index are contiguous.
 */
public final class AxisAggregation<S extends Serializable> {
  private static final int TILE_BYTES = 8 << 20;

  /** Slices of at least this many elements are aggregated without a copy to a tile. */
  static final int MIN_IN_PLACE_SLICE_LENGTH = 1 << 16;

  /**
   * How tensors are divided into slices, each of which belongs to one index, and into tiles.
   *
   * @param joinsSlices whether a tile has several slices of each index, and joins them into one
   */
  record Tiling(
      int indexCount, long sliceLength, long sliceCount, long slicesPerTile, boolean joinsSlices) {
    /**
     * @param unjoinedTileBytes the size of a tile that joins no slices. It does not affect the
     *     states
     */
    static Tiling of(List<TensorDescriptor> tensors, int axis, int unjoinedTileBytes) {
      Shape shape = tensors.get(0).shape();
      int indexCount = Math.toIntExact(shape.dim(axis));
      long sliceLength = shape.stride(axis);
      long sliceCount = shape.numel() / sliceLength;
      if (sliceLength >= MIN_IN_PLACE_SLICE_LENGTH) {
        return new Tiling(indexCount, sliceLength, sliceCount, 1, false);
      }
      long sliceBytes =
          sliceLength
              * tensors.stream().mapToInt(tensor -> tensor.dtype().unitBytes()).max().orElseThrow();
      long outerCount = Math.min(TILE_BYTES / sliceBytes, sliceCount) / indexCount;
      // Full batches are the fastest to aggregate.
      outerCount = Long.highestOneBit(Math.min(outerCount, ValueCursor.BATCH_SIZE));
      long slicesPerTile =
          outerCount > 1 ? outerCount * indexCount : Math.max(1, unjoinedTileBytes / sliceBytes);
      return new Tiling(indexCount, sliceLength, sliceCount, slicesPerTile, outerCount > 1);
    }

    boolean isInPlace() {
      return sliceLength >= MIN_IN_PLACE_SLICE_LENGTH;
    }

    /** Returns the number of slices in the tile that starts at {@code firstSlice}. */
    long countSlices(long firstSlice) {
      return Math.min(slicesPerTile, sliceCount - firstSlice);
    }

    /** Returns the number of slices that this tile joins into one. */
    long countJoinedSlices(long firstSlice) {
      return joinsSlices ? countSlices(firstSlice) / indexCount : 1;
    }
  }

  /** The buffers of one tensor's current tile. */
  static final class Tile {
    private final Tiling tiling;
    private byte[] stored = {};
    private byte[] rearranged = {};

    Tile(Tiling tiling) {
      this.tiling = tiling;
    }

    TensorDescriptor load(TensorDescriptor tensor, ReadSession session, long firstSlice) {
      long count = tiling.countSlices(firstSlice);
      long outerCount = tiling.countJoinedSlices(firstSlice);
      long sliceBytes = tensor.dtype().byteCount(tiling.sliceLength);
      int length = (int) (count * sliceBytes);
      stored = stored.length == length ? stored : new byte[length];
      tensor.read(session, firstSlice * sliceBytes, ByteBuffer.wrap(stored));
      if (outerCount > 1) {
        rearranged = rearranged.length == length ? rearranged : new byte[length];
        StridedSource.copy(
            Tensor.ofBytes(stored).openWindow(),
            (int) sliceBytes,
            Shape.of(tiling.indexCount, outerCount),
            new long[] {1, tiling.indexCount},
            rearranged);
      }
      return tensor.withData(
          tensor.dtype(),
          Shape.of(count * tiling.sliceLength),
          new InlineSource(outerCount > 1 ? rearranged : stored));
    }
  }

  private final Aggregator<S> aggregator;
  private final Tiling tiling;
  private final List<S> states = new ArrayList<>();

  AxisAggregation(Aggregator<S> aggregator, Tiling tiling) {
    this.aggregator = aggregator;
    this.tiling = tiling;
  }

  /**
   * Returns one state per index of {@code axis}.
   *
   * @param tensors the non-empty tensors that replace the inputs of {@code aggregator}
   */
  public static <S extends Serializable> List<S> aggregateByIndex(
      Aggregator<S> aggregator, List<TensorDescriptor> tensors, int axis, ReadSession session) {
    List<TensorDescriptor> unpacked = tensors.stream().map(TensorDescriptor::unpack).toList();
    Tiling tiling = Tiling.of(unpacked, axis, TILE_BYTES / 32);
    AxisAggregation<S> aggregation = new AxisAggregation<>(aggregator, tiling);
    if (tiling.isInPlace()) {
      aggregation.addSlices(unpacked, 0, tiling.sliceCount, tiling.sliceLength, session);
      return aggregation.states;
    }
    List<Tile> tiles = unpacked.stream().map(tensor -> new Tile(tiling)).toList();
    for (long first = 0; first < tiling.sliceCount; first += tiling.slicesPerTile) {
      List<TensorDescriptor> inputs = new ArrayList<>();
      for (int i = 0; i < tiles.size(); i++) {
        ReadSession reader = i == 0 ? session : session.forInput(DiffAggregator.BASE_INPUT);
        inputs.add(tiles.get(i).load(unpacked.get(i), reader, first));
      }
      aggregation.addTile(inputs, first, session);
    }
    return aggregation.states;
  }

  List<S> getStates() {
    return states;
  }

  /** Aggregates the {@code inputs} that {@link Tile#load} returned for {@code firstSlice}. */
  void addTile(List<TensorDescriptor> inputs, long firstSlice, ReadSession session) {
    long joinedCount = tiling.countJoinedSlices(firstSlice);
    addSlices(
        inputs,
        firstSlice,
        tiling.countSlices(firstSlice) / joinedCount,
        tiling.sliceLength * joinedCount,
        session);
  }

  private void addSlices(
      List<TensorDescriptor> inputs,
      long firstSlice,
      long sliceCount,
      long length,
      ReadSession session) {
    Aggregator<S> inputAggregator = aggregator.withInputs(inputs);
    AxisSlices slices =
        new AxisSlices(tiling.indexCount, length, firstSlice * length, sliceCount * length);
    while (slices.next()) {
      addState(slices.getIndex(), inputAggregator.aggregate(session, slices.getStart(), length));
    }
  }

  void addState(int index, S state) {
    if (index == states.size()) {
      states.add(state);
    } else {
      states.set(index, aggregator.merge(states.get(index), state));
    }
  }
}
