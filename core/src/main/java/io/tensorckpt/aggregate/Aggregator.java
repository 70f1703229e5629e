package io.tensorckpt.aggregate;

import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.RangeSink;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import java.io.Serializable;
import java.util.List;

/**
 * Aggregates the values of one or more tensors into a mergeable state.
 *
 * <p>The elements are split into <em>segments</em> whose bounds depend only on the element count. A
 * caller either runs {@link #aggregateAll}, or runs {@link #aggregateSegment} for each segment in
 * any tasks and merges the states in segment order. Both give bit-identical results.
 *
 * <p>An instance describes its inputs and owns no open resources, so it can be sent to executors.
 * Implementations read through thread-local buffers, so a thread must not nest aggregations.
 *
 * @param <S> the mutable state, which tasks return to the driver
 */
public abstract class Aggregator<S extends Serializable> implements Serializable {
  private static final long serialVersionUID = 1;

  private static final long MIN_SEGMENT_ELEMENTS = 1 << 25;
  private static final int MAX_SEGMENTS = 2048;

  private final long elementCount;

  Aggregator(long elementCount) {
    this.elementCount = elementCount;
  }

  /**
   * Reads an element range and returns a new state for it.
   *
   * @param session the task's open files; the caller closes it
   * @param from the first element, at the start of a unit of each input
   * @param count the element count, which is 0 only for an empty input
   * @return a state that the caller owns
   * @throws FileReadException if an input cannot be read or decoded
   */
  abstract S aggregate(ReadSession session, long from, long count);

  /**
   * Reports the file ranges that {@link #aggregate} would read, in read order. It does no I/O.
   *
   * @param from the first element
   * @param count the element count
   * @param sink receives each range
   */
  abstract void collectRanges(long from, long count, RangeSink sink);

  /**
   * Returns an aggregator with the same settings and other inputs.
   *
   * @param tensors one tensor for statistics, or the loaded tensor and then the base for a diff
   * @throws UnsupportedOperationException if the inputs of this aggregator cannot be replaced
   */
  public Aggregator<S> withInputs(List<TensorDescriptor> tensors) {
    throw new UnsupportedOperationException(getClass().getName() + " cannot replace its inputs");
  }

  /**
   * Merges the states of two ranges. Rounding makes this non-associative, so callers merge from
   * left to right.
   *
   * @param first the state of the earlier elements; may be modified and returned
   * @param second the state of the later elements; must not be used afterwards
   * @return the state of both ranges
   */
  public abstract S merge(S first, S second);

  /**
   * Moves large count tables between states, so that a task returns one copy for all its segments.
   * The merged result does not change.
   *
   * @param source the state that loses its tables
   * @param target the state to which they are added
   */
  public void transferCounts(S source, S target) {}

  /** Returns the estimated maximum size of one state in bytes, or 0 if it is negligible. */
  public long estimateStateBytes() {
    return 0;
  }

  /**
   * Computes final results and drops intermediate data, which makes the state cheaper to serialize.
   *
   * @param state the merged state of all segments; may be modified and returned
   * @return a state that can no longer be merged
   */
  public S finish(S state) {
    return state;
  }

  /**
   * Returns whether separate tasks can aggregate the segments. If false, as for a digest or a
   * source without random access, use {@link #aggregateAll}.
   */
  public abstract boolean isSplittable();

  /** Returns the segment count, which is at least 1. */
  public final int getSegmentCount() {
    return (int)
        Math.max(1, (elementCount + getSegmentElementCount() - 1) / getSegmentElementCount());
  }

  /**
   * Reads one segment.
   *
   * @param session the task's open files; the caller closes it
   * @param segment an index below {@link #getSegmentCount}
   * @return a new state, to be merged with those of the other segments
   * @throws FileReadException if an input cannot be read or decoded
   */
  public final S aggregateSegment(ReadSession session, int segment) {
    return aggregate(session, segment * getSegmentElementCount(), getSegmentLength(segment));
  }

  /**
   * Reports to {@code sink} the file ranges that {@link #aggregateSegment} reads for {@code
   * segment}.
   */
  public final void collectSegmentRanges(int segment, RangeSink sink) {
    collectRanges(segment * getSegmentElementCount(), getSegmentLength(segment), sink);
  }

  /** Reports to {@code sink} the file ranges of all segments. */
  public final void collectAllRanges(RangeSink sink) {
    collectRanges(0, elementCount, sink);
  }

  /**
   * Reads all segments in order on the calling thread.
   *
   * @param session the task's open files; the caller closes it
   * @return the merged state, before {@link #finish}
   * @throws FileReadException if an input cannot be read or decoded
   */
  public S aggregateAll(ReadSession session) {
    S state = aggregateSegment(session, 0);
    for (int segment = 1; segment < getSegmentCount(); segment++) {
      state = merge(state, aggregateSegment(session, segment));
    }
    return state;
  }

  static void collectTensorRanges(
      TensorDescriptor tensor, ByteSource data, long from, long count, RangeSink sink) {
    long start = tensor.dtype().byteCount(from);
    long end =
        from + count < tensor.numel() ? tensor.dtype().byteCount(from + count) : data.length();
    if (end > start) {
      data.collectFileRanges(start, end - start, sink);
    }
  }

  private long getSegmentLength(int segment) {
    return Math.min(getSegmentElementCount(), elementCount - segment * getSegmentElementCount());
  }

  private long getSegmentElementCount() {
    return Math.max(MIN_SEGMENT_ELEMENTS, 2 * Long.highestOneBit(elementCount / MAX_SEGMENTS));
  }
}
