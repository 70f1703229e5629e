package io.tensorckpt.aggregate;

import io.tensorckpt.io.RangeSink;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import java.io.Serializable;
import java.util.Arrays;
import java.util.List;

/**
 * Computes several diffs that share tensors, for each index of an axis. All diffs process one tile
 * before the next, so that each tile is read once. The states equal those of {@link
 * AxisAggregation}, bit for bit.
 */
public final class MultiAxisAggregation implements Serializable {
  private static final long serialVersionUID = 1;

  /** Large enough to amortize a remote request. */
  private static final int TILE_BYTES = 4 << 20;

  private final List<DiffAggregator> diffs;
  private final ReadSchedule schedule;
  private final int axis;

  /**
   * @param diffs those with equal {@link #getTilingKey}, whose inputs are unpacked
   */
  public MultiAxisAggregation(List<DiffAggregator> diffs, int axis) {
    this.diffs = diffs;
    this.schedule = ReadSchedule.of(diffs);
    this.axis = axis;
  }

  /** Returns a key that is equal for diffs whose inputs are divided into the same tiles. */
  public static Object getTilingKey(DiffAggregator diff) {
    return List.of(
        diff.loaded().shape(),
        Math.max(diff.loaded().dtype().unitBytes(), diff.base().dtype().unitBytes()));
  }

  /** Returns the total number of bytes that the diffs read. */
  public long getInputBytes() {
    return schedule.listReads().stream().mapToLong(tensor -> tensor.data().length()).sum();
  }

  /** Reports the file ranges that {@link #aggregateByIndex} reads, in read order. */
  public void collectRanges(RangeSink sink) {
    AxisAggregation.Tiling tiling = createTiling();
    long elementCount = diffs.get(0).loaded().numel();
    long stepLength = tiling.slicesPerTile() * tiling.sliceLength();
    MultiDiffAggregator chunks = new MultiDiffAggregator(diffs, List.of());
    List<TensorDescriptor> reads = schedule.listReads();
    for (long from = 0; from < elementCount; from += stepLength) {
      long count = Math.min(stepLength, elementCount - from);
      if (tiling.isInPlace()) {
        chunks.collectRanges(from, count, sink);
      } else {
        for (TensorDescriptor tensor : reads) {
          Aggregator.collectTensorRanges(tensor, tensor.data(), from, count, sink);
        }
      }
    }
  }

  /** Returns, for each diff, one state per index of the axis. */
  public List<List<Comparison>> aggregateByIndex(ReadSession session) {
    AxisAggregation.Tiling tiling = createTiling();
    List<AxisAggregation<Comparison>> aggregations =
        diffs.stream().map(diff -> new AxisAggregation<>(diff, tiling)).toList();
    if (tiling.isInPlace()) {
      aggregateSlices(aggregations, tiling, session);
    } else {
      aggregateTiles(aggregations, tiling, session);
    }
    return aggregations.stream().map(AxisAggregation::getStates).toList();
  }

  private void aggregateSlices(
      List<AxisAggregation<Comparison>> aggregations,
      AxisAggregation.Tiling tiling,
      ReadSession session) {
    MultiDiffAggregator chunks = new MultiDiffAggregator(diffs, List.of());
    for (long slice = 0; slice < tiling.sliceCount(); slice++) {
      Comparison[] states =
          chunks
              .aggregate(session, slice * tiling.sliceLength(), tiling.sliceLength())
              .comparisons();
      for (int i = 0; i < states.length; i++) {
        aggregations.get(i).addState((int) (slice % tiling.indexCount()), states[i]);
      }
    }
  }

  private void aggregateTiles(
      List<AxisAggregation<Comparison>> aggregations,
      AxisAggregation.Tiling tiling,
      ReadSession session) {
    AxisAggregation.Tile[] tiles = new AxisAggregation.Tile[ReadSchedule.SLOT_COUNT];
    Arrays.setAll(tiles, slot -> new AxisAggregation.Tile(tiling));
    TensorDescriptor[] slots = new TensorDescriptor[tiles.length];
    for (long first = 0; first < tiling.sliceCount(); first += tiling.slicesPerTile()) {
      for (int i = 0; i < aggregations.size(); i++) {
        ReadSchedule.Step step = schedule.steps().get(i);
        for (ReadSchedule.Read read : step.reads()) {
          slots[read.slot()] = tiles[read.slot()].load(read.tensor(), session, first);
        }
        aggregations
            .get(i)
            .addTile(List.of(slots[step.loadedSlot()], slots[step.baseSlot()]), first, session);
      }
    }
  }

  private AxisAggregation.Tiling createTiling() {
    DiffAggregator first = diffs.get(0);
    return AxisAggregation.Tiling.of(List.of(first.loaded(), first.base()), axis, TILE_BYTES);
  }
}
