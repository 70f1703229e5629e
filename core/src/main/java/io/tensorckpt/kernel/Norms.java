package io.tensorckpt.kernel;

import io.tensorckpt.simd.SimdProvider;
import io.tensorckpt.simd.SquareSums;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Operand;
import io.tensorckpt.tensor.Shape;
import java.util.Arrays;

/** Computes the L2 norm for each index of one axis. */
final class Norms {
  private static final int BATCH_SIZE = 2048;

  /** Shorter slices are summed by column, since a loop call per slice would dominate. */
  private static final int MIN_SLICE_LENGTH = 16;

  /** The maximum number of column sums, unless those sums are the result. */
  private static final int MAX_COLUMNS = 1 << 20;

  /** Above this, squares that underflowed cannot affect a sum. */
  private static final double MIN_RELIABLE_SUM = 0x1p-900;

  private final Values values;
  private final long elementCount;
  private final long sliceLength;
  private final int indexCount;
  private final double[] batch;
  private final SquareSums squares = SimdProvider.getInstance().createSquareSums();

  private interface SliceVisitor {
    /**
     * Visits elements {@code [from, to)} of {@link #batch}, which have {@code index} on the axis.
     */
    void visit(int index, int from, int to);
  }

  private Norms(Operand tensor, int axis) {
    DType dtype = tensor.dtype();
    int components = dtype.getComponentType() == dtype ? 1 : 2;
    elementCount = tensor.shape().numel() * components;
    sliceLength = tensor.shape().stride(axis) * components;
    values = Values.of(dtype.getComponentType(), tensor.openWindow());
    indexCount =
        ResultBuffer.checkSize(DType.FLOAT64, Shape.of(tensor.shape().dim(axis))) / Double.BYTES;
    batch = new double[(int) Math.min(BATCH_SIZE, elementCount)];
  }

  static double[] of(Operand tensor, int axis) {
    Norms norms = new Norms(tensor, ResultTypes.normalizeAxis(axis, tensor.shape()));
    double[] sums =
        norms.sliceLength == 1
                || (norms.sliceLength < MIN_SLICE_LENGTH
                    && norms.indexCount <= MAX_COLUMNS / MIN_SLICE_LENGTH)
            ? norms.sumSquaresByColumn()
            : norms.sumSquaresBySlice();
    // Only the squares of float64 can overflow or underflow.
    if (tensor.dtype().getComponentType() == DType.FLOAT64
        && !Arrays.stream(sums).allMatch(sum -> sum > MIN_RELIABLE_SUM && Double.isFinite(sum))) {
      return norms.computeScaledNorms();
    }
    Arrays.setAll(sums, index -> Math.sqrt(sums[index]));
    return sums;
  }

  /** Returns the power of two that scales {@code largest} to about 1. */
  static double computeScale(double largest) {
    return Math.scalb(1.0, -Math.getExponent(largest));
  }

  private double[] sumSquaresBySlice() {
    double[] sums = new double[indexCount];
    visitAllSlices((index, from, to) -> sums[index] += squares.sumSquares(batch, from, to));
    return sums;
  }

  /** Treats the elements as rows that each cover whole cycles of the axis, and sums each column. */
  private double[] sumSquaresByColumn() {
    if (elementCount == 0) {
      return new double[indexCount];
    }
    long period = indexCount * sliceLength;
    double[] columns =
        new double[(int) Math.min(elementCount, period * Math.max(1, BATCH_SIZE / period))];
    for (long offset = 0, length; offset < elementCount; offset += length) {
      int column = (int) (offset % columns.length);
      length = Math.min(Math.min(BATCH_SIZE, columns.length - column), elementCount - offset);
      values.read(offset, batch, 0, (int) length);
      squares.accumulateSquares(batch, (int) length, columns, column);
    }
    if (sliceLength == 1 && columns.length == indexCount) {
      return columns;
    }
    double[] sums = new double[indexCount];
    visitSlices(0, columns.length, (index, from, to) -> sums[index] += sumRange(columns, from, to));
    return sums;
  }

  private double[] computeScaledNorms() {
    double[] scales = new double[indexCount];
    visitAllSlices((index, from, to) -> {
      for (int i = from; i < to; i++) {
        scales[index] = Math.max(scales[index], Math.abs(batch[i]));
      }
    });
    Arrays.setAll(scales, index -> computeScale(scales[index]));
    double[] sums = new double[indexCount];
    visitAllSlices((index, from, to) -> {
      for (int i = from; i < to; i++) {
        batch[i] *= scales[index];
      }
      sums[index] += squares.sumSquares(batch, from, to);
    });
    Arrays.setAll(sums, index -> Math.sqrt(sums[index]) / scales[index]);
    return sums;
  }

  private void visitAllSlices(SliceVisitor visitor) {
    for (long offset = 0; offset < elementCount; offset += BATCH_SIZE) {
      int length = (int) Math.min(BATCH_SIZE, elementCount - offset);
      values.read(offset, batch, 0, length);
      visitSlices(offset, length, visitor);
    }
  }

  private void visitSlices(long offset, int length, SliceVisitor visitor) {
    AxisSlices slices = new AxisSlices(indexCount, sliceLength, offset, length);
    while (slices.next()) {
      visitor.visit(slices.getIndex(), (int) slices.getStart(), (int) slices.getEnd());
    }
  }

  private static double sumRange(double[] terms, int from, int to) {
    double sum = 0;
    for (int i = from; i < to; i++) {
      sum += terms[i];
    }
    return sum;
  }
}
