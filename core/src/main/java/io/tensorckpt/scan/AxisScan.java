package io.tensorckpt.scan;

import io.tensorckpt.aggregate.Aggregator;
import io.tensorckpt.aggregate.AxisAggregation;
import io.tensorckpt.aggregate.Comparison;
import io.tensorckpt.aggregate.DiffAggregator;
import io.tensorckpt.analysis.TokenRows;
import io.tensorckpt.io.RangeSink;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.Serializable;
import java.util.AbstractList;
import java.util.Arrays;
import java.util.List;
import java.util.LongSummaryStatistics;
import java.util.Objects;
import java.util.function.Consumer;
import java.util.function.IntFunction;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** Evaluates a stats or diff scan for each index of an axis. */
final class AxisScan<P extends Serializable, T> extends Scan<AxisScan.Window<P>, T> {
  private static final long serialVersionUID = 1;

  /** The indices of axis 0 in one item. It is a multiple of every block size. */
  private static final int WINDOW_LENGTH = 1 << 16;

  /** Along another axis, the states of all indices are in memory until the tensor ends. */
  private static final int MAX_INDEX_COUNT = 1 << 22;

  /**
   * A range of indices of an item's tensors.
   *
   * @param axis negative if the item is not sliced
   * @param inputs empty for indices that only one side of a diff has
   * @param membership null unless the window shares its read with others
   */
  record Window<P>(
      P item,
      int axis,
      long firstIndex,
      int indexCount,
      List<TensorDescriptor> inputs,
      WindowGroup.@Nullable Membership membership)
      implements Serializable {
    Window(P item, int axis, long firstIndex, int indexCount, List<TensorDescriptor> inputs) {
      this(item, axis, firstIndex, indexCount, inputs, null);
    }

    Window<P> withGroup(WindowGroup.Membership newMembership) {
      return new Window<>(item, axis, firstIndex, indexCount, inputs, newMembership);
    }
  }

  private final SliceableScan<P, T> scan;
  private final int requestedAxis;
  private final boolean readsTokens;

  AxisScan(SliceableScan<P, T> scan, int requestedAxis, boolean readsTokens) {
    super(scan.options);
    this.scan = scan;
    this.requestedAxis = requestedAxis;
    this.readsTokens = readsTokens;
  }

  @Override
  protected void plan(CheckpointFinder finder, Consumer<Window<P>> windows) {
    scan.plan(finder, item -> splitItem(item, windows));
  }

  private void splitItem(P item, Consumer<Window<P>> windows) {
    List<TensorDescriptor> inputs = scan.getInputs(item);
    int rank = inputs.isEmpty() ? 0 : inputs.get(0).shape().rank();
    int axis = requestedAxis < 0 ? rank + requestedAxis : requestedAxis;
    boolean isResized = inputs.stream().map(TensorDescriptor::shape).distinct().count() > 1;
    if (rank < 2
        || axis < 0
        || axis >= rank
        || (isResized && axis > 0)
        || inputs.stream().anyMatch(it -> it.numel() == 0 || it.dtype() == DType.STRING)) {
      windows.accept(new Window<>(item, -1, 0, 1, inputs));
      return;
    }
    LongSummaryStatistics lengths =
        inputs.stream().mapToLong(it -> it.shape().dim(axis)).summaryStatistics();
    if (axis > 0) {
      windows.accept(
          new Window<>(
              item, axis, 0, (int) Math.min(lengths.getMin(), MAX_INDEX_COUNT + 1), inputs));
      return;
    }
    for (long first = 0, count; first < lengths.getMax(); first += count) {
      boolean isOnBothSides = first < lengths.getMin();
      count =
          Math.min(WINDOW_LENGTH, (isOnBothSides ? lengths.getMin() : lengths.getMax()) - first);
      windows.accept(
          new Window<>(
              item,
              0,
              first,
              (int) count,
              isOnBothSides ? sliceRows(inputs, first, count) : List.of()));
    }
  }

  private static List<TensorDescriptor> sliceRows(
      List<TensorDescriptor> tensors, long first, long count) {
    return tensors.stream().map(tensor -> tensor.unpack().sliceRows(first, count)).toList();
  }

  @Override
  protected List<Window<P>> shareReads(List<Window<P>> windows, boolean isRemote) {
    if (!mayShareInputs(windows)) {
      return windows;
    }
    List<Window<P>> shortWindows = windows.stream().flatMap(AxisScan::splitLongWindow).toList();
    return Objects.requireNonNullElse(
        WindowGroup.assignGroups(shortWindows, this::createDiff, isRemote), windows);
  }

  private static <P> Stream<Window<P>> splitLongWindow(Window<P> window) {
    if (window.axis != 0
        || window.inputs.isEmpty()
        || window.indexCount <= WindowGroup.MAX_WINDOW_LENGTH) {
      return Stream.of(window);
    }
    return Stream.iterate(
            0, first -> first < window.indexCount, first -> first + WindowGroup.MAX_WINDOW_LENGTH)
        .map(first -> {
          int count = Math.min(WindowGroup.MAX_WINDOW_LENGTH, window.indexCount - first);
          return new Window<>(
              window.item,
              0,
              window.firstIndex + first,
              count,
              sliceRows(window.inputs, first, count));
        });
  }

  private @Nullable DiffAggregator createDiff(Window<P> window) {
    return window.axis >= 0
            && !window.inputs.isEmpty()
            && scan.createAggregator(window.item) instanceof DiffAggregator diff
        ? diff.withInputs(window.inputs.stream().map(TensorDescriptor::unpack).toList())
        : null;
  }

  @Override
  protected @Nullable Object findAffinityKey(Window<P> window) {
    return window.membership == null ? super.findAffinityKey(window) : window.membership.group();
  }

  /** The first member of a group reads for all of them. */
  @Override
  protected long getInputBytes(Window<P> window) {
    WindowGroup.Membership member = window.membership;
    if (member == null) {
      return super.getInputBytes(window);
    }
    return member.position() == 0 ? member.group().aggregation.getInputBytes() : 0;
  }

  /** An item that is not sliced has the state of the whole tensor, which diffs can share. */
  @Override
  protected @Nullable Aggregator<?> createAggregator(Window<P> window) {
    return window.axis < 0 ? scan.createAggregator(window.item) : null;
  }

  @Override
  protected boolean mayShareInputs(List<Window<P>> windows) {
    return scan.mayShareInputs(windows.stream().map(Window::item).toList());
  }

  @Override
  protected int getRecordCount(Window<P> window) {
    return window.indexCount;
  }

  @Override
  protected T describe(Window<P> window, int recordIndex) {
    T record = scan.describe(window.item, 0);
    return window.axis < 0
        ? record
        : scan.toSlice(record, window.axis, window.firstIndex + recordIndex, null);
  }

  @Override
  protected T describeFailure(Window<P> window, Failure failure) {
    return scan.describeFailure(window.item, failure);
  }

  @Override
  public boolean readsValues() {
    return scan.readsValues();
  }

  @Override
  protected List<TensorDescriptor> getInputs(Window<P> window) {
    return window.inputs;
  }

  @Override
  protected void collectRanges(Window<P> window, RangeSink sink) {
    Aggregator<?> aggregator = scan.createAggregator(window.item);
    if (window.membership != null) {
      if (window.membership.position() == 0) {
        window.membership.group().aggregation.collectRanges(sink);
      }
    } else if (aggregator != null && !window.inputs.isEmpty()) {
      aggregator.withInputs(window.inputs).collectAllRanges(sink);
    }
  }

  @Override
  protected List<T> evaluate(Window<P> window, ReadSession session, @Nullable Serializable state) {
    Aggregator<?> aggregator = scan.createAggregator(window.item);
    if (window.axis < 0 || aggregator == null) {
      return scan.evaluate(window.item, session, state);
    } else if (window.inputs.isEmpty()) {
      return createSlices(window, session, index -> scan.describe(window.item, 0));
    } else if (window.indexCount > MAX_INDEX_COUNT) {
      throw window
          .inputs
          .get(0)
          .wrapReadFailure(
              InvalidDataException.limitExceeded(
                  "axis %d has more than %d indices", window.axis, MAX_INDEX_COUNT));
    }
    WindowGroup.Membership member = window.membership;
    List<Comparison> sharedStates =
        member == null ? null : member.group().findStates(member.position(), session);
    List<? extends Serializable> states =
        sharedStates != null
            ? sharedStates
            : AxisAggregation.aggregateByIndex(aggregator, window.inputs, window.axis, session);
    if (scan.computesSpectrum()) {
      // This reads values, so it must not be deferred past the session's checks.
      return List.copyOf(
          createSlices(
              window,
              session,
              index -> scan.evaluate(selectRow(window, index), session, states.get(index)).get(0)));
    }
    return createSlices(
        window, session, index -> scan.evaluate(window.item, session, states.get(index)).get(0));
  }

  private P selectRow(Window<P> window, int index) {
    return scan.withInputs(
        window.item, window.inputs.stream().map(it -> it.selectRow(index)).toList());
  }

  /** Returns the token of each index, from the first input that has one; empty if not requested. */
  private @Nullable String[] findTokens(Window<P> window, ReadSession session) {
    @Nullable String[] tokens = new String[readsTokens && window.axis == 0 ? window.indexCount : 0];
    for (TensorDescriptor input :
        tokens.length == 0 ? List.<TensorDescriptor>of() : scan.getInputs(window.item)) {
      TokenRows rows = new TokenRows(input, session);
      Arrays.setAll(
          tokens, i -> tokens[i] != null ? tokens[i] : rows.findText(window.firstIndex + i));
    }
    return tokens;
  }

  /** Records are created on demand, because there may be millions. */
  private List<T> createSlices(
      Window<P> window, ReadSession session, IntFunction<T> recordByIndex) {
    @Nullable String[] tokens = findTokens(window, session);
    return new AbstractList<>() {
      @Override
      public T get(int index) {
        return scan.toSlice(
            recordByIndex.apply(index),
            window.axis,
            window.firstIndex + index,
            tokens.length == 0 ? null : tokens[index]);
      }

      @Override
      public int size() {
        return window.indexCount;
      }
    };
  }
}
