package io.tensorckpt.kernel;

import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.tensor.StridedAxes;
import java.util.Arrays;

/** Maps the elements of a broadcast or cropped view to offsets in the underlying tensor. */
record BroadcastView(long[] dims, long[] strides) {
  /**
   * Returns NumPy's broadcast shape of {@code a} and {@code b}. An error starts with {@code
   * description}.
   */
  static Shape broadcastShapes(Shape a, Shape b, String description) {
    long[] dims = new long[Math.max(a.rank(), b.rank())];
    for (int axisFromEnd = 1; axisFromEnd <= dims.length; axisFromEnd++) {
      long first = axisFromEnd <= a.rank() ? a.dim(a.rank() - axisFromEnd) : 1;
      long second = axisFromEnd <= b.rank() ? b.dim(b.rank() - axisFromEnd) : 1;
      if (first != second && first != 1 && second != 1) {
        throw new InvalidDataException("%s %d and %d do not broadcast", description, first, second);
      }
      dims[dims.length - axisFromEnd] = first == 1 ? second : first;
    }
    return Shape.of(dims);
  }

  static BroadcastView broadcastTo(Shape stored, Shape to) {
    long[] strides = new long[to.rank()];
    for (int axis = 0; axis < stored.rank(); axis++) {
      strides[to.rank() - stored.rank() + axis] = stored.dim(axis) == 1 ? 0 : stored.stride(axis);
    }
    return new BroadcastView(to.dims(), strides);
  }

  /** Returns the view of the leading {@code croppedShape} elements of each axis. */
  static BroadcastView cropTo(Shape stored, Shape croppedShape) {
    long[] strides = new long[stored.rank()];
    Arrays.setAll(strides, stored::stride);
    return new BroadcastView(croppedShape.dims(), strides);
  }

  BroadcastView coalesceAxes() {
    StridedAxes axes = new StridedAxes(dims, strides).coalesceAxes();
    return new BroadcastView(axes.dims(), axes.strides());
  }

  /** Returns the underlying offset of the view's element with row-major {@code index}. */
  long getOffset(long index) {
    long offset = 0;
    long remainingIndex = index;
    for (int axis = dims.length - 1; axis >= 0; axis--) {
      offset += remainingIndex % dims[axis] * strides[axis];
      remainingIndex /= dims[axis];
    }
    return offset;
  }

  long getInnerDim() {
    return dims[dims.length - 1];
  }

  long getInnerStride() {
    return strides[dims.length - 1];
  }
}
