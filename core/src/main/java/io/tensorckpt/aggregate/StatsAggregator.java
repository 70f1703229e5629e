package io.tensorckpt.aggregate;

import io.tensorckpt.checkpoint.Embeddings;
import io.tensorckpt.io.RangeSink;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.simd.FloatSums;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.ByteSourceInputStream;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.source.strided.TiledSource;
import io.tensorckpt.tensor.DType;
import java.io.IOException;
import java.io.Serializable;
import java.security.MessageDigest;
import java.util.BitSet;
import java.util.HexFormat;
import java.util.List;
import org.apache.commons.codec.digest.DigestUtils;
import org.jspecify.annotations.Nullable;

/**
 * Computes one tensor's statistics in one pass. Only a histogram of a wide dtype without a given
 * range takes a second pass.
 */
public final class StatsAggregator extends Aggregator<StatsAggregator.State> {
  private static final long serialVersionUID = 1;

  /** The mergeable statistics of an element range. */
  public static final class State implements Serializable {
    private static final long serialVersionUID = 1;

    private final Moments moments = new Moments();
    private @Nullable ValueCounts counts;
    private @Nullable Histogram histogram;
    private @Nullable String sha256;
    private double @Nullable [] quantiles;
    private double @Nullable [] sketch;
    private @Nullable RowStatistics rowStatistics;
    private @Nullable RowSample rowSample;
    private @Nullable BitSet untrainedRows;

    /**
     * Returns null unless the rows were {@linkplain #withRowSample sampled}. Call it after the last
     * merge.
     */
    public @Nullable BitSet findUntrainedRows() {
      if (rowSample != null) {
        untrainedRows = rowSample.findUntrainedRows();
        rowSample = null;
      }
      return untrainedRows;
    }

    public @Nullable RowStatistics rowStatistics() {
      return rowStatistics;
    }

    public double @Nullable [] sketch() {
      return sketch;
    }

    public Moments moments() {
      return moments;
    }

    public @Nullable String sha256() {
      return sha256;
    }
  }

  private final TensorDescriptor tensor;
  private final StatsRequest request;
  private final boolean samplesRows;
  private transient @Nullable MessageDigest digest;

  public StatsAggregator(TensorDescriptor tensor, StatsRequest request) {
    this(tensor, request, false);
  }

  private StatsAggregator(TensorDescriptor tensor, StatsRequest request, boolean samplesRows) {
    super(tensor.dtype() == DType.STRING ? 0 : tensor.numel());
    this.tensor = tensor;
    this.request = request;
    this.samplesRows = samplesRows;
  }

  /** Returns an aggregator whose state also finds the untrained rows of a matrix of tokens. */
  public StatsAggregator withRowSample() {
    return new StatsAggregator(
        tensor, request, holdsTokens() && RowSample.supports(tensor) && scansRows());
  }

  private boolean holdsTokens() {
    return Embeddings.isTokenMatrix(tensor.name());
  }

  /** Returns a key that is equal for tensors whose state is the same if their bytes are. */
  public Object getLayoutKey() {
    return List.of(
        tensor.dtype(), tensor.shape(), RowStatistics.isEmbedding(tensor), holdsTokens());
  }

  public TensorDescriptor tensor() {
    return tensor;
  }

  /** Returns whether {@link MultiDiffAggregator} can compute the state from its buffered chunks. */
  public boolean supportsChunks() {
    return isSplittable()
        && request.quantiles().length + request.binCount() + request.sketchLength() == 0
        && !(tensor.data() instanceof TiledSource);
  }

  @Override
  public StatsAggregator withInputs(List<TensorDescriptor> tensors) {
    return new StatsAggregator(tensors.get(0), request, samplesRows);
  }

  @Override
  public State aggregateAll(ReadSession session) {
    MessageDigest hash = request.sha256() ? DigestUtils.getSha256Digest() : null;
    digest = hash;
    State state = super.aggregateAll(session);
    if (hash != null) {
      if (tensor.dtype() == DType.STRING) {
        try {
          DigestUtils.updateDigest(hash, new ByteSourceInputStream(session, tensor.data()));
        } catch (IOException | RuntimeException e) {
          throw tensor.wrapReadFailure(e);
        }
      }
      state.sha256 = HexFormat.of().formatHex(hash.digest());
    }
    return state;
  }

  @Override
  State aggregate(ReadSession session, long from, long count) {
    State state = new State();
    if (tensor.dtype() == DType.STRING) {
      return state;
    }
    boolean binsFromCounts = request.binCount() > 0 && tensor.dtype().isNarrow();
    ValueCounts counts =
        request.quantiles().length > 0 || binsFromCounts ? new ValueCounts(tensor.dtype()) : null;
    double[] range = request.range();
    Histogram histogram =
        request.binCount() > 0 && !binsFromCounts && range != null
            ? new Histogram(request.binCount(), range[0], range[1])
            : null;
    ValueCursor cursor = openCursor(session, from, count).withDigest(digest);
    Sketch sketch =
        request.sketchLength() > 0 && tensor.dtype().kind() != DType.Kind.COMPLEX
            ? new Sketch(request.sketchLength(), from)
            : null;
    RowStatistics rows = scansRows() ? new RowStatistics(tensor, from) : null;
    RowSample sample = samplesRows ? new RowSample(tensor, from, count) : null;
    FloatSums sums = FloatSums.getThreadLocal();
    sums.isAxisSlice = count < tensor.numel() && count <= AxisAggregation.MIN_IN_PLACE_SLICE_LENGTH;
    CodeCounts codes =
        CodeCounts.isFastest(tensor.dtype(), count, counts != null)
            ? CodeCounts.resetThreadLocal()
            : null;
    for (int length = cursor.nextGrowing(); length > 0; length = cursor.nextGrowing()) {
      if (sample != null) {
        sample.add(cursor, length);
      }
      if (sketch != null) {
        sketch.add(cursor.getFloats(), length);
      }
      if (codes != null && length >= ValueCursor.BATCH_SIZE) {
        codes.add(cursor, length);
        if (rows != null) {
          rows.add(cursor, length, length, Double.POSITIVE_INFINITY);
        }
        continue;
      }
      if (counts != null || histogram != null) {
        double[] values = cursor.getScalars();
        if (counts != null) {
          counts.add(values, length);
        }
        if (histogram != null) {
          histogram.add(values, length);
        }
      }
      long zeros = state.moments.zeroCount();
      // Last, since it may overwrite the values.
      if (!(tensor.dtype().fitsFloat() && state.moments.tryAdd(cursor, length, sums))) {
        state.moments.add(cursor, length);
      }
      if (rows != null) {
        rows.add(
            cursor,
            length,
            state.moments.zeroCount() - zeros,
            Math.max(-state.moments.min(), state.moments.max()));
      }
    }
    if (codes != null) {
      codes.forEach(
          tensor.dtype(),
          (value, occurrences) -> {
            state.moments.addRepeated(value, occurrences);
            if (counts != null) {
              counts.addRepeated(value, occurrences);
            }
          });
    }
    state.rowStatistics = rows;
    state.rowSample = sample;
    state.counts = counts;
    state.sketch = sketch == null ? null : sketch.finish();
    state.histogram = histogram;
    return state;
  }

  /** Returns null if there are no finite values. */
  public double @Nullable [] computeQuantiles(State state) {
    return state.counts == null || state.moments.finiteCount() == 0
        ? state.quantiles
        : state.counts.computeQuantiles(request.quantiles(), state.moments);
  }

  /** Returns null for strings, or if there is neither a finite value nor a requested range. */
  public long @Nullable [] computeHistogram(State state, ReadSession session) {
    if (state.histogram != null) {
      return state.histogram.counts();
    }
    double[] range = request.range();
    if (tensor.dtype() == DType.STRING || (range == null && state.moments.finiteCount() == 0)) {
      return null;
    }
    Histogram histogram =
        range == null
            ? new Histogram(request.binCount(), state.moments.min(), state.moments.max())
            : new Histogram(request.binCount(), range[0], range[1]);
    if (state.counts != null && tensor.dtype().isNarrow()) {
      state.counts.forEach(histogram::add);
    } else {
      ValueCursor cursor = openCursor(session, 0, tensor.numel());
      for (int length = cursor.next(); length > 0; length = cursor.next()) {
        histogram.add(cursor.getScalars(), length);
      }
    }
    return histogram.counts();
  }

  @Override
  public State merge(State first, State second) {
    first.moments.add(second.moments);
    for (int i = 0; first.sketch != null && second.sketch != null && i < first.sketch.length; i++) {
      first.sketch[i] += second.sketch[i];
    }
    if (first.rowStatistics != null && second.rowStatistics != null) {
      first.rowStatistics.add(second.rowStatistics);
    }
    if (first.rowSample != null && second.rowSample != null) {
      first.rowSample.append(second.rowSample);
    }
    transferCounts(second, first);
    return first;
  }

  @Override
  public void transferCounts(State source, State target) {
    if (target.counts != null && source.counts != null) {
      target.counts.add(source.counts);
    }
    if (target.histogram != null && source.histogram != null) {
      target.histogram.add(source.histogram);
    }
    target.counts = target.counts == null ? source.counts : target.counts;
    target.histogram = target.histogram == null ? source.histogram : target.histogram;
    source.counts = null;
    source.histogram = null;
  }

  @Override
  public long estimateStateBytes() {
    boolean counts = request.quantiles().length > 0 || request.binCount() > 0;
    return (counts ? ValueCounts.TYPICAL_BYTES : 0)
        + (samplesRows ? RowSample.estimateBytes(tensor) / getSegmentCount() : 0)
        + (long) Long.BYTES * (request.binCount() + request.sketchLength());
  }

  @Override
  public State finish(State state) {
    state.quantiles = computeQuantiles(state);
    state.findUntrainedRows();
    if (request.binCount() == 0 || !tensor.dtype().isNarrow()) {
      state.counts = null;
    }
    return state;
  }

  @Override
  public boolean isSplittable() {
    return !request.sha256() && tensor.data().findSequentialSource() == null;
  }

  @Override
  void collectRanges(long from, long count, RangeSink sink) {
    if (count > 0) {
      collectTensorRanges(tensor, selectSource(), from, count, sink);
    }
  }

  private ValueCursor openCursor(ReadSession session, long from, long count) {
    return new ValueCursor(session, ValueCursor.Side.LOADED, tensor, selectSource(), from, count);
  }

  /**
   * Reading a transposed or sharded matrix in row order is too expensive, except for embeddings.
   */
  private boolean scansRows() {
    return request.scansRows()
        && RowStatistics.supports(tensor)
        && (RowStatistics.isEmbedding(tensor) || !(tensor.data() instanceof TiledSource));
  }

  private ByteSource selectSource() {
    return request.sha256() || request.sketchLength() > 0 || scansRows()
        ? tensor.data()
        : tensor.data().toUnordered();
  }
}
