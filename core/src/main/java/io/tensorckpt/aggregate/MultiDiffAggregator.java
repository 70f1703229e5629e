package io.tensorckpt.aggregate;

import io.tensorckpt.io.RangeSink;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.simd.FloatPairSums;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import java.io.IOException;
import java.io.Serializable;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * Computes several equal-length diffs that share tensors, such as those of consecutive steps or
 * against one base. All diffs process one chunk before the next, so that each chunk is read once.
 * The statistics of those tensors can be computed in the same read.
 */
public final class MultiDiffAggregator extends Aggregator<MultiDiffAggregator.State> {
  private static final long serialVersionUID = 1;

  /** Two of these stay in the L2 cache. */
  private static final int LOCAL_CHUNK_BYTES = 256 << 10;

  /** Large enough to amortize a remote request or the setup of a decoder. */
  private static final int LARGE_CHUNK_BYTES = 4 << 20;

  private static final int STATE_BYTES = 400;

  /**
   * One state for each diff, and one for each stats aggregator, in the order of the constructor.
   */
  public record State(Comparison[] comparisons, StatsAggregator.State[] stats)
      implements Serializable {}

  private final ReadSchedule schedule;

  /** The tensors that {@link #schedule} reads, in read order. */
  private final List<TensorDescriptor> inputs;

  private final List<StatsAggregator> stats;

  /** For each of {@link #inputs}, the indices of the {@link #stats} that its read serves. */
  private final List<List<Integer>> statsIndicesByInput = new ArrayList<>();

  private final int chunkElements;

  /** A buffered range of one tensor, addressed by byte positions in the whole tensor. */
  private static final class Chunk implements ByteSource {
    private static final long serialVersionUID = 1;

    private transient ByteBuffer bytes = ByteBuffer.allocate(0);
    private @Nullable TensorDescriptor owner;
    private long start;

    TensorDescriptor load(TensorDescriptor tensor, ReadSession session, long from, long count) {
      start = tensor.dtype().byteCount(from);
      int length = (int) (tensor.dtype().byteCount(from + count) - start);
      bytes = bytes.capacity() < length ? ByteBuffer.allocateDirect(length) : bytes;
      tensor.read(session, start, bytes.clear().limit(length));
      owner = tensor;
      return bindTo(tensor);
    }

    /** Returns {@code tensor} with this chunk as its data. */
    TensorDescriptor bindTo(TensorDescriptor tensor) {
      return tensor.withData(tensor.dtype(), tensor.shape(), this);
    }

    @Override
    public long length() {
      return Objects.requireNonNull(owner).data().length();
    }

    @Override
    public void read(ReadSession session, long position, ByteBuffer target) {
      target.put(bytes.slice((int) (position - start), target.remaining()));
    }

    @Override
    public List<ByteSource> sources() {
      return List.of();
    }
  }

  private record ChunkBuffers(Chunk[] chunks) implements ReadSession.CachedState {}

  /**
   * @param stats those whose tensor is an input of a diff, and that {@linkplain
   *     StatsAggregator#supportsChunks support chunks}
   */
  public MultiDiffAggregator(List<DiffAggregator> diffs, List<StatsAggregator> stats) {
    super(diffs.get(0).loaded().numel());
    List<TensorDescriptor> tensors =
        diffs.stream().flatMap(diff -> Stream.of(diff.loaded(), diff.base())).toList();
    boolean isLocalRead =
        tensors.stream()
            .allMatch(tensor -> tensor.data().isLocal() && tensor.data().sources().size() <= 1);
    long maxBytes =
        tensors.stream()
            .mapToLong(tensor -> tensor.dtype().byteCount(ValueCursor.BATCH_SIZE))
            .max()
            .orElseThrow();
    chunkElements =
        (int) Long.highestOneBit((isLocalRead ? LOCAL_CHUNK_BYTES : LARGE_CHUNK_BYTES) / maxBytes)
            * ValueCursor.BATCH_SIZE;
    schedule = ReadSchedule.of(diffs);
    inputs = schedule.listReads();
    this.stats = stats;
    Map<Object, List<Integer>> unassigned =
        IntStream.range(0, stats.size())
            .boxed()
            .collect(
                Collectors.groupingBy(
                    i -> getIdentityKey(stats.get(i).tensor()), HashMap::new, Collectors.toList()));
    for (TensorDescriptor input : inputs) {
      statsIndicesByInput.add(
          Objects.requireNonNullElse(unassigned.remove(getIdentityKey(input)), List.of()));
    }
  }

  public List<StatsAggregator> getStats() {
    return stats;
  }

  /** Returns a key that is equal for tensors with the same source and dtype. */
  public static Object getIdentityKey(TensorDescriptor tensor) {
    return List.of(tensor.data(), tensor.dtype());
  }

  public static boolean supports(DiffAggregator diff) {
    return diff.loaded().numel() > 0
        && diff.loaded().numel() == diff.base().numel()
        && !DiffAggregator.hasStrings(diff.loaded(), diff.base())
        && diff.loaded().data().supportsRandomAccess()
        && diff.base().data().supportsRandomAccess();
  }

  /** Returns the total number of bytes that the diffs read. */
  public long getInputBytes() {
    return inputs.stream().mapToLong(tensor -> tensor.data().length()).sum();
  }

  @Override
  State aggregate(ReadSession session, long from, long count) {
    Chunk[] chunks;
    try {
      chunks =
          session.getOrOpen(
                  ChunkBuffers.class,
                  () ->
                      new ChunkBuffers(
                          Stream.generate(Chunk::new)
                              .limit(ReadSchedule.SLOT_COUNT)
                              .toArray(Chunk[]::new)))
              .chunks;
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
    List<ReadSchedule.Step> steps = schedule.steps();
    TensorDescriptor[] slots = new TensorDescriptor[chunks.length];
    StatsAggregator.State[] statsStates = new StatsAggregator.State[stats.size()];
    Comparison[] results = new Comparison[steps.size()];
    Arrays.setAll(results, i -> new Comparison());
    boolean[] wasLastBatchTiny = new boolean[steps.size()];
    for (long offset = from; offset < from + count; offset += chunkElements) {
      long length = Math.min(chunkElements, from + count - offset);
      Iterator<List<Integer>> statsIndices = statsIndicesByInput.iterator();
      for (int i = 0; i < results.length; i++) {
        ReadSchedule.Step step = steps.get(i);
        for (ReadSchedule.Read read : step.reads()) {
          Chunk chunk = chunks[read.slot()];
          slots[read.slot()] = chunk.load(read.tensor(), session, offset, length);
          for (int index : statsIndices.next()) {
            StatsAggregator aggregator = stats.get(index);
            StatsAggregator.State state =
                aggregator
                    .withInputs(List.of(chunk.bindTo(aggregator.tensor())))
                    .aggregate(session, offset, length);
            statsStates[index] =
                offset == from ? state : aggregator.merge(statsStates[index], state);
          }
        }
        // The previous batch selects the loop and thus the rounding, so each diff keeps its own
        // flag.
        FloatPairSums sums = FloatPairSums.getThreadLocal();
        sums.wasLastBatchTiny = wasLastBatchTiny[i];
        step.diff()
            .withInputs(List.of(slots[step.loadedSlot()], slots[step.baseSlot()]))
            .compareRange(session, offset, length, sums, results[i]);
        wasLastBatchTiny[i] = sums.wasLastBatchTiny;
      }
    }
    return new State(results, statsStates);
  }

  @Override
  void collectRanges(long from, long count, RangeSink sink) {

    // Only remote reads benefit from ranges in read order.
    long step = inputs.stream().allMatch(tensor -> tensor.data().isLocal()) ? count : chunkElements;
    for (long offset = from; offset < from + count; offset += step) {
      for (TensorDescriptor tensor : inputs) {
        collectTensorRanges(
            tensor, tensor.data(), offset, Math.min(step, from + count - offset), sink);
      }
    }
  }

  @Override
  public State merge(State first, State second) {
    for (int i = 0; i < first.comparisons.length; i++) {
      first.comparisons[i].add(second.comparisons[i]);
    }
    Arrays.setAll(first.stats, i -> stats.get(i).merge(first.stats[i], second.stats[i]));
    return first;
  }

  @Override
  public long estimateStateBytes() {
    return (long) STATE_BYTES * (schedule.steps().size() + stats.size());
  }

  @Override
  public boolean isSplittable() {
    return true;
  }
}
