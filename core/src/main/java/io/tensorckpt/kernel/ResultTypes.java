package io.tensorckpt.kernel;

import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.tensor.TensorType;
import java.util.Arrays;
import java.util.stream.IntStream;

/** Infers the dtype and shape of a kernel's result, and rejects incompatible operands. */
public final class ResultTypes {
  private ResultTypes() {}

  /** Returns float64 if one of {@code inputs} is float64, else float32. */
  public static DType promoteDtypes(DType... inputs) {
    return Arrays.asList(inputs).contains(DType.FLOAT64) ? DType.FLOAT64 : DType.FLOAT32;
  }

  public static TensorType add(TensorType a, TensorType b) {
    return new TensorType(
        promoteDtypes(a.dtype(), b.dtype()),
        BroadcastView.broadcastShapes(a.shape(), b.shape(), "the dimensions"));
  }

  public static TensorType matmul(TensorType a, TensorType b) {
    Shape left = a.shape();
    Shape right = b.shape();
    if (left.rank() == 0 || right.rank() == 0) {
      throw new InvalidDataException(
          "each operand needs at least one dimension; got ranks %d and %d",
          left.rank(), right.rank());
    }
    long depth = left.dim(left.rank() - 1);
    long rightDepth = right.dim(Math.max(0, right.rank() - 2));
    if (depth != rightDepth) {
      throw new InvalidDataException("the inner dimensions %d and %d differ", depth, rightDepth);
    }
    Shape batch = broadcastBatchShapes(left, right);
    int rank = batch.rank();
    long[] dims = Arrays.copyOf(batch.dims(), rank + 2);
    if (left.rank() > 1) {
      dims[rank++] = left.dim(left.rank() - 2);
    }
    if (right.rank() > 1) {
      dims[rank++] = right.dim(right.rank() - 1);
    }
    return new TensorType(promoteDtypes(a.dtype(), b.dtype()), Shape.of(Arrays.copyOf(dims, rank)));
  }

  /** Returns {@code shape} without its last two axes. */
  public static Shape getBatchShape(Shape shape) {
    return Shape.of(Arrays.copyOf(shape.dims(), Math.max(0, shape.rank() - 2)));
  }

  public static Shape broadcastBatchShapes(Shape left, Shape right) {
    return BroadcastView.broadcastShapes(
        getBatchShape(left), getBatchShape(right), "the batch dimensions");
  }

  public static TensorType transpose(TensorType tensor, int[] axes) {
    Shape shape = tensor.shape();
    int[] order = Arrays.stream(axes).map(axis -> normalizeAxis(axis, shape)).toArray();
    if (order.length != shape.rank() || Arrays.stream(order).distinct().count() != order.length) {
      throw new InvalidDataException("the axes %s must name each axis once", Arrays.toString(axes));
    }
    return new TensorType(
        Elements.getRearrangedDtype(tensor.dtype()),
        Shape.of(Arrays.stream(order).mapToLong(shape::dim).toArray()));
  }

  /** Negative bounds count from the end, and both are clamped to the axis, as in Python. */
  public static TensorType slice(TensorType tensor, int axis, long start, long end) {
    long[] dims = tensor.shape().dims();
    int index = normalizeAxis(axis, tensor.shape());
    dims[index] = Math.max(0, clampIndex(end, dims[index]) - clampIndex(start, dims[index]));
    return new TensorType(Elements.getRearrangedDtype(tensor.dtype()), Shape.of(dims));
  }

  static long clampIndex(long index, long dim) {
    return index < 0 ? Math.max(0, index + dim) : Math.min(index, dim);
  }

  /** A negative axis counts from the end. */
  static int normalizeAxis(int axis, Shape shape) {
    if (axis < -shape.rank() || axis >= shape.rank()) {
      throw new InvalidDataException("axis %d is out of range for rank %d", axis, shape.rank());
    }
    return axis < 0 ? axis + shape.rank() : axis;
  }

  public static int[] getReversedAxes(Shape shape) {
    return IntStream.range(0, shape.rank()).map(axis -> shape.rank() - 1 - axis).toArray();
  }

  /** Returns {@code requestedDims}, with one dimension of -1 inferred from {@code numel}. */
  public static Shape inferShape(long numel, long[] requestedDims) {
    long[] dims = requestedDims.clone();
    for (int axis = 0; axis < dims.length; axis++) {
      if (dims[axis] == -1) {
        dims[axis] = 1;
        long knownProduct = hasNegativeDim(dims) ? 0 : Shape.of(dims).numel();
        dims[axis] = knownProduct == 0 ? -1 : numel / knownProduct;
        break;
      }
    }
    if (hasNegativeDim(dims) || Shape.of(dims).numel() != numel) {
      throw new InvalidDataException(
          "%d elements do not fit the shape %s", numel, Arrays.toString(requestedDims));
    }
    return Shape.of(dims);
  }

  private static boolean hasNegativeDim(long[] dims) {
    for (long dim : dims) {
      if (dim < 0) {
        return true;
      }
    }
    return false;
  }
}
