package io.tensorckpt.aggregate;

import io.tensorckpt.io.RangeSink;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.simd.FloatPairSums;
import io.tensorckpt.source.ByteSourceInputStream;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import java.io.IOException;
import java.util.Arrays;
import java.util.List;

/**
 * Compares the leading elements that two tensors share. Further elements of {@code loaded}, such as
 * the added rows of a vocabulary, are only checked for NaN and Inf.
 */
public final class DiffAggregator extends Aggregator<Comparison> {
  private static final long serialVersionUID = 1;

  /** The key of the session input that reads the base tensor. */
  static final String BASE_INPUT = "base";

  private final TensorDescriptor loaded;
  private final TensorDescriptor base;
  private final Tolerance tolerance;
  private final boolean samplesChanges;

  public DiffAggregator(TensorDescriptor loaded, TensorDescriptor base, Tolerance tolerance) {
    this(loaded, base, tolerance, false);
  }

  /**
   * @param samplesChanges whether the state keeps a {@link ChangeSample} and verifies a scaling
   */
  public DiffAggregator(
      TensorDescriptor loaded, TensorDescriptor base, Tolerance tolerance, boolean samplesChanges) {
    super(hasStrings(loaded, base) ? 0 : loaded.numel());
    this.loaded = loaded;
    this.base = base;
    this.tolerance = tolerance;
    this.samplesChanges = samplesChanges;
  }

  /** Returns whether either tensor has dtype string, whose only metric is the changed count. */
  public static boolean hasStrings(TensorDescriptor loaded, TensorDescriptor base) {
    return loaded.dtype() == DType.STRING || base.dtype() == DType.STRING;
  }

  @Override
  Comparison aggregate(ReadSession session, long from, long count) {
    Comparison result = new Comparison();
    if (hasStrings(loaded, base)) {
      long changed = countChangedStrings(session);
      result.addCounts(changed, changed);
    } else {
      compareRange(session, from, count, FloatPairSums.getThreadLocal(), result);
    }
    return result;
  }

  private long countChangedStrings(ReadSession session) {
    long shared = Math.min(loaded.numel(), base.numel());
    if (loaded.dtype() != base.dtype()) {
      return shared;
    }
    ByteSourceInputStream left = new ByteSourceInputStream(session, loaded.data());
    ByteSourceInputStream right =
        new ByteSourceInputStream(session.forInput(BASE_INPUT), base.data());
    long changed = 0;
    for (long i = 0; i < shared; i++) {
      changed += Arrays.equals(readString(left, loaded), readString(right, base)) ? 0 : 1;
    }
    return changed;
  }

  private static byte[] readString(ByteSourceInputStream in, TensorDescriptor tensor) {
    try {
      return in.readBytes(in.readInt());
    } catch (IOException | RuntimeException e) {
      throw tensor.wrapReadFailure(e);
    }
  }

  public TensorDescriptor loaded() {
    return loaded;
  }

  public TensorDescriptor base() {
    return base;
  }

  @Override
  public DiffAggregator withInputs(List<TensorDescriptor> tensors) {
    return new DiffAggregator(tensors.get(0), tensors.get(1), tolerance, samplesChanges);
  }

  void compareRange(
      ReadSession session, long from, long count, FloatPairSums sums, Comparison result) {
    long sharedRemaining = countSharedElements(from, count);
    ValueCursor x =
        new ValueCursor(session, ValueCursor.Side.LOADED, loaded, loaded.data(), from, count);
    ValueCursor b =
        new ValueCursor(
            session.forInput(BASE_INPUT),
            ValueCursor.Side.BASE,
            base,
            base.data(),
            sharedRemaining > 0 ? from : 0,
            sharedRemaining);
    boolean fitsFloat = loaded.dtype().fitsFloat() && base.dtype().fitsFloat();

    int batchSize = selectBatchSize();
    for (int length = x.next(batchSize); length > 0; length = x.next(batchSize)) {
      b.next(batchSize);
      int shared = (int) Math.min(length, sharedRemaining);
      sharedRemaining -= shared;
      if (shared > 0 && !(fitsFloat && result.tryAdd(x, b, shared, tolerance, sums))) {
        ElementComparer.getThreadLocal().compare(x, b, shared, tolerance, result);
      }
      if (samplesChanges) {
        result.inspectChanges(x, b, shared);
      }
      if (shared < length) {
        double[] values = x.getScalars();
        for (int i = shared; i < length; i++) {
          result.addNonfinite(true, Double.isFinite(values[i]));
        }
      }
    }
  }

  private int selectBatchSize() {
    boolean isLong =
        loaded.numel() == base.numel()
            && ValueCursor.supportsLongBatches(loaded.dtype())
            && ValueCursor.supportsLongBatches(base.dtype());
    return isLong ? ValueCursor.MAX_BATCH_SIZE : ValueCursor.BATCH_SIZE;
  }

  @Override
  void collectRanges(long from, long count, RangeSink sink) {
    collectTensorRanges(loaded, loaded.data(), from, count, sink);
    if (countSharedElements(from, count) > 0) {
      collectTensorRanges(
          base, base.data(), from, countSharedElements(from, count), sink.forInput(BASE_INPUT));
    }
  }

  @Override
  public Comparison merge(Comparison first, Comparison second) {
    first.add(second);
    return first;
  }

  @Override
  public boolean isSplittable() {
    return loaded.data().findSequentialSource() == null
        && base.data().findSequentialSource() == null;
  }

  private long countSharedElements(long from, long count) {
    return Math.max(0, Math.min(count, base.numel() - from));
  }
}
