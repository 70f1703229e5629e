package io.tensorckpt.aggregate;

import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Objects;
import org.jspecify.annotations.Nullable;

/** Finds the runs of consecutive zeros in a matrix, during the statistics pass. Mergeable. */
public final class ZeroRuns implements Serializable {
  private static final long serialVersionUID = 1;

  /** The minimum number of elements in a run. */
  static final int MIN_RUN_LENGTH = 32;

  private static final int MIN_ROW_LENGTH = 16;
  private static final int MAX_RUN_COUNT = 16;

  /**
   * The zeros at element offsets {@code [start, end)}.
   *
   * @param previousValue the value at {@code start - 1}; 0 at the start of the tensor
   * @param nextValue the value at {@code end}; 0 at the end of the tensor. Both are {@link
   *     Float#MAX_VALUE} for a nonzero value that was not decoded
   */
  public record Run(long start, long end, float previousValue, float nextValue)
      implements Serializable {
    public long getLength() {
      return end - start;
    }
  }

  /** The columns {@code [start, end)} of a matrix. */
  public record ColumnRange(long start, long end) implements Serializable {}

  private final long elementCount;
  private final long rowLength;
  private final ArrayList<Run> unalignedRuns = new ArrayList<>(0);
  private long unalignedRunCount;
  private long runElementCount;

  /** The columns of every run; null if there is no run, or if two runs differ. */
  private @Nullable ColumnRange commonColumns;

  private long position;
  private long firstNonZeroOffset = -1;
  private long lastNonZeroOffset = -1;
  private float firstNonZeroValue;
  private float lastNonZeroValue;

  ZeroRuns(Shape shape, long from) {
    this(
        shape.numel(),
        Arrays.stream(shape.strides()).filter(stride -> stride >= MIN_ROW_LENGTH).min().orElse(1));
    position = from;
  }

  private ZeroRuns(long elementCount, long rowLength) {
    this.elementCount = elementCount;
    this.rowLength = rowLength;
  }

  /**
   * Reads only the ends of {@code batch}, unless it may contain a whole run.
   *
   * @param maxZeroCount an upper bound on the number of zeros in {@code batch}
   */
  void add(ValueCursor batch, int length, long maxZeroCount) {
    if (maxZeroCount == 0 && batch.getDtype().kind() == DType.Kind.BLOCK) {
      // Reading one value would decode the whole batch.
      addSegment(position, Float.MAX_VALUE, position + length - 1, Float.MAX_VALUE);
      position += length;
      return;
    }
    int last = length - 1;
    while (last >= 0 && batch.getFloat(last) == 0) {
      last--;
    }
    for (int first = 0; first <= last; ) {
      while (batch.getFloat(first) == 0) {
        first++;
      }
      int end = maxZeroCount < MIN_RUN_LENGTH ? last : findSegmentEnd(batch, first, last);
      addSegment(position + first, batch.getFloat(first), position + end, batch.getFloat(end));
      first = end + 1;
    }
    position += length;
  }

  /** Returns the index of the last nonzero value before the next run, or else {@code last}. */
  private static int findSegmentEnd(ValueCursor batch, int first, int last) {
    int end = first;
    while (end + MIN_RUN_LENGTH < last) {
      int probe = end + MIN_RUN_LENGTH;
      while (batch.getFloat(probe) == 0) {
        probe--;
      }
      if (probe == end) {
        return end;
      }
      end = probe;
    }
    return last;
  }

  /** Appends a range that starts and ends with a nonzero value. */
  private void addSegment(long firstOffset, float firstValue, long lastOffset, float lastValue) {
    if (firstNonZeroOffset < 0) {
      firstNonZeroOffset = firstOffset;
      firstNonZeroValue = firstValue;
    } else {
      addRun(lastNonZeroOffset + 1, firstOffset, lastNonZeroValue, firstValue);
    }
    lastNonZeroOffset = lastOffset;
    lastNonZeroValue = lastValue;
  }

  private void addRun(long start, long end, float previousValue, float nextValue) {
    if (end - start >= MIN_RUN_LENGTH) {
      long column = start % rowLength;
      addColumns(new ColumnRange(column, column + end - start), end - start);
      if ((start % rowLength != 0 || end % rowLength != 0)
          && ++unalignedRunCount <= MAX_RUN_COUNT) {
        unalignedRuns.add(new Run(start, end, previousValue, nextValue));
      }
    }
  }

  private void addColumns(@Nullable ColumnRange columns, long zeroCount) {
    if (zeroCount > 0) {
      commonColumns =
          runElementCount == 0 || Objects.equals(commonColumns, columns) ? columns : null;
      runElementCount += zeroCount;
    }
  }

  /** Merges the state of the element range that follows this one. */
  void add(ZeroRuns next) {
    if (next.firstNonZeroOffset >= 0) {
      addSegment(
          next.firstNonZeroOffset,
          next.firstNonZeroValue,
          next.lastNonZeroOffset,
          next.lastNonZeroValue);
    }
    addColumns(next.commonColumns, next.runElementCount);
    unalignedRunCount += next.unalignedRunCount;
    if (unalignedRunCount <= MAX_RUN_COUNT) {
      unalignedRuns.addAll(next.unalignedRuns);
    }
  }

  /**
   * The runs of a whole tensor.
   *
   * @param rowLength the smallest stride of at least 16 elements, or 1 if there is none
   * @param unalignedRuns those that start or end inside a row, by offset. Empty if there are more
   *     than 16, as in a sparse matrix
   * @param runElementCount the number of zeros in all runs
   * @param zeroColumns set if each row has one run, and all have it in the same columns
   */
  public record Result(
      long rowLength,
      List<Run> unalignedRuns,
      long runElementCount,
      @Nullable ColumnRange zeroColumns) {}

  /** Adds the runs at both ends of the tensor. This state must cover all of its elements. */
  public Result computeResult() {
    ZeroRuns whole = new ZeroRuns(elementCount, rowLength);
    whole.addRun(0, firstNonZeroOffset, 0, firstNonZeroValue);
    whole.add(this);
    whole.addRun(lastNonZeroOffset + 1, elementCount, lastNonZeroValue, 0);
    ColumnRange columns = whole.commonColumns;
    boolean isInEveryRow =
        columns != null
            && columns.end <= rowLength
            && whole.runElementCount == elementCount / rowLength * (columns.end - columns.start);
    return new Result(
        rowLength,
        whole.unalignedRunCount > MAX_RUN_COUNT ? List.of() : whole.unalignedRuns,
        whole.runElementCount,
        isInEveryRow ? columns : null);
  }
}
