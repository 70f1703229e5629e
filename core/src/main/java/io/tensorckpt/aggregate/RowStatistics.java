package io.tensorckpt.aggregate;

import io.tensorckpt.checkpoint.Embeddings;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Collectors;
import java.util.stream.LongStream;

/**
 * Finds a matrix's blank (all-zero) rows, its runs of zeros and the position of its maximum
 * magnitude, during the statistics pass.
 */
public final class RowStatistics implements Serializable {
  private static final int MAX_RANGE_COUNT = 64;

  /**
   * Weight decay leaves the embedding of a token that never occurred close to zero, but not equal
   * to it.
   */
  private static final float UNTRAINED_THRESHOLD = 1e-10f;

  private final long rowCount;
  private final long rowLength;
  private final float blankThreshold;

  /**
   * The first and last row of each blank range between {@link #firstNonBlankRow} and {@link
   * #lastNonBlankRow}.
   */
  private final ArrayList<long[]> blankRanges = new ArrayList<>();

  private final ZeroRuns zeroRuns;

  private long blankRowCount;
  private long firstNonBlankRow = -1;
  private long lastNonBlankRow = -1;
  private long position;
  private float maxMagnitude;
  private long peakOffset;

  RowStatistics(TensorDescriptor tensor, long from) {
    rowCount = tensor.shape().dim(0);
    rowLength = tensor.shape().stride(0);
    blankThreshold = isEmbedding(tensor) ? UNTRAINED_THRESHOLD : 0;
    zeroRuns = new ZeroRuns(tensor.shape(), from);
    position = from;
  }

  static boolean supports(TensorDescriptor tensor) {
    DType dtype = tensor.dtype();
    return dtype.isFloating()
        && dtype.fitsFloat()
        && dtype.unitBytes() > 1
        && tensor.shape().rank() > 1
        && tensor.numel() > 0;
  }

  static boolean isEmbedding(TensorDescriptor tensor) {
    return Embeddings.isInputEmbedding(tensor.name()) || tensor.name().endsWith(Embeddings.HEAD);
  }

  /** Reads {@code batch} only if it may contain a blank row or a new maximum magnitude. */
  void add(ValueCursor batch, int length, long maxZeroCount, double maxMagnitude) {
    zeroRuns.add(batch, length, maxZeroCount);
    if (maxMagnitude > this.maxMagnitude) {
      for (int i = 0; i < length && this.maxMagnitude < maxMagnitude; i++) {
        float magnitude = Math.abs(batch.getFloat(i));
        if (magnitude > this.maxMagnitude && Float.isFinite(magnitude)) {
          this.maxMagnitude = magnitude;
          peakOffset = position + i;
        }
      }
    }
    if (maxZeroCount > 0 || blankThreshold > 0) {
      for (long i = getNextRowOffset(); i < length; ) {
        if (Math.abs(batch.getFloat((int) i)) <= blankThreshold) {
          i++;
        } else {
          addNonBlankRows((position + i) / rowLength, (position + i) / rowLength);
          i = getNextRowOffset();
        }
      }
    } else {
      addNonBlankRows(position / rowLength, (position + length - 1) / rowLength);
    }
    position += length;
  }

  private long getNextRowOffset() {
    return Math.max(0, (lastNonBlankRow + 1) * rowLength - position);
  }

  private void addNonBlankRows(long first, long last) {
    if (firstNonBlankRow < 0) {
      firstNonBlankRow = first;
    } else if (first > lastNonBlankRow + 1) {
      blankRowCount += first - lastNonBlankRow - 1;
      recordBlankRange(new long[] {lastNonBlankRow + 1, first - 1});
    }
    lastNonBlankRow = last;
  }

  private void recordBlankRange(long[] range) {
    if (blankRanges.size() < MAX_RANGE_COUNT) {
      blankRanges.add(range);
    }
  }

  void add(RowStatistics next) {
    zeroRuns.add(next.zeroRuns);
    if (next.firstNonBlankRow >= 0) {
      addNonBlankRows(next.firstNonBlankRow, next.lastNonBlankRow);
    }
    blankRowCount += next.blankRowCount;
    next.blankRanges.forEach(this::recordBlankRange);
    if (next.maxMagnitude > maxMagnitude) {
      maxMagnitude = next.maxMagnitude;
      peakOffset = next.peakOffset;
    }
  }

  /** Returns 0 if all rows are blank, which is reported for the whole tensor instead. */
  public long blankRowCount() {
    return firstNonBlankRow < 0
        ? 0
        : firstNonBlankRow + blankRowCount + rowCount - 1 - lastNonBlankRow;
  }

  /** Returns the indices of the blank rows in the recorded ranges. */
  public LongStream streamBlankRows() {
    return listBlankRanges().stream()
        .flatMapToLong(range -> LongStream.rangeClosed(range[0], range[1]));
  }

  private List<long[]> listBlankRanges() {
    List<long[]> ranges = new ArrayList<>(blankRanges);
    ranges.add(0, new long[] {0, firstNonBlankRow - 1});
    ranges.add(new long[] {lastNonBlankRow + 1, rowCount - 1});
    ranges.removeIf(range -> range[0] > range[1]);
    return ranges;
  }

  /** Returns the blank rows as text, such as "0, 290-299". */
  public String formatBlankRows() {
    List<long[]> ranges = listBlankRanges();
    return ranges.stream()
            .limit(MAX_RANGE_COUNT)
            .map(
                range -> range[0] == range[1] ? Long.toString(range[0]) : range[0] + "-" + range[1])
            .collect(Collectors.joining(", "))
        + (ranges.size() >= MAX_RANGE_COUNT ? ", ..." : "");
  }

  public ZeroRuns.Result computeZeroRuns() {
    return zeroRuns.computeResult();
  }

  public double maxMagnitude() {
    return maxMagnitude;
  }

  public long getMaxRow() {
    return peakOffset / rowLength;
  }

  public long getMaxColumn() {
    return peakOffset % rowLength;
  }
}
