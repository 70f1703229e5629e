package io.tensorckpt.aggregate;

import io.tensorckpt.source.descriptor.TensorDescriptor;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.BitSet;

/** The leading columns of each row of a matrix, which the statistics pass collects. */
final class RowSample implements Serializable {
  private static final long serialVersionUID = 1;
  private static final int MIN_ROWS = 64;

  /** This many columns give a distance between rows to within about a tenth. */
  private static final int MAX_WIDTH = 64;

  private static final int MIN_WIDTH = 16;
  private static final int MAX_VALUES = 1 << 24;

  private final int rowCount;
  private final long rowLength;
  private final int width;

  /** The values of each merged element range, in order. */
  private final ArrayList<float[]> parts = new ArrayList<>();

  private long position;
  private int valueCount;

  /** Starts the sample of {@code count} elements from element {@code from}. */
  RowSample(TensorDescriptor matrix, long from, long count) {
    rowCount = (int) matrix.shape().dim(0);
    rowLength = matrix.shape().dim(1);
    width = (int) Math.min(rowLength, Math.min(MAX_WIDTH, MAX_VALUES / rowCount));
    position = from;
    parts.add(new float[countValuesBefore(from + count) - countValuesBefore(from)]);
  }

  static boolean supports(TensorDescriptor tensor) {
    return tensor.shape().rank() == 2
        && tensor.shape().dim(0) >= MIN_ROWS
        && tensor.shape().dim(0) <= MAX_VALUES / MIN_WIDTH
        && tensor.shape().dim(1) >= MIN_WIDTH
        && RowStatistics.supports(tensor);
  }

  static long estimateBytes(TensorDescriptor matrix) {
    return Float.BYTES * Math.min(MAX_VALUES, matrix.shape().dim(0) * MAX_WIDTH);
  }

  private int countValuesBefore(long element) {
    return (int) (element / rowLength * width + Math.min(width, element % rowLength));
  }

  void add(ValueCursor batch, int length) {
    float[] values = parts.get(0);
    for (long rowStart = -(position % rowLength); rowStart < length; rowStart += rowLength) {
      int end = (int) Math.max(0, Math.min(length, rowStart + width));
      for (int i = (int) Math.max(0, rowStart); i < end; i++) {
        values[valueCount++] = batch.getFloat(i);
      }
    }
    position += length;
  }

  void append(RowSample next) {
    parts.addAll(next.parts);
  }

  /** Returns the rows that look untrained. The sample must cover the whole matrix. */
  BitSet findUntrainedRows() {
    float[] values = parts.size() == 1 ? parts.get(0) : new float[rowCount * width];
    for (int i = 0, offset = 0; parts.size() > 1 && i < parts.size(); i++) {
      System.arraycopy(parts.get(i), 0, values, offset, parts.get(i).length);
      offset += parts.get(i).length;
    }
    return new UntrainedRows(values, rowCount, width).findClusters();
  }
}
