package io.tensorckpt.tensor;

import java.util.Arrays;

/** The dimensions of a view, and the storage stride of each. */
public record StridedAxes(long[] dims, long[] strides) {
  /**
   * Returns the same view with axes of length 1 removed and contiguous axes merged. At least one
   * axis remains.
   */
  public StridedAxes coalesceAxes() {
    long[] newDims = new long[dims.length + 1];
    long[] newStrides = new long[dims.length + 1];
    int last = 0;
    newDims[0] = 1;
    newStrides[0] = 1;
    for (int axis = 0; axis < dims.length; axis++) {
      if (dims[axis] != 1) {
        boolean isContiguous = newDims[last] == 1 || newStrides[last] == dims[axis] * strides[axis];
        long length = isContiguous ? Shape.of(newDims[last], dims[axis]).numel() : dims[axis];
        last += isContiguous ? 0 : 1;
        newDims[last] = length;
        newStrides[last] = strides[axis];
      }
    }
    return new StridedAxes(Arrays.copyOf(newDims, last + 1), Arrays.copyOf(newStrides, last + 1));
  }
}
