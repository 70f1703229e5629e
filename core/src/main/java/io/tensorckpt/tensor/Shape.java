package io.tensorckpt.tensor;

import java.io.Serializable;
import java.util.Arrays;

/** A tensor's dimensions, outermost first. None is negative and their product fits a long. */
public final class Shape implements Serializable {
  private static final long serialVersionUID = 1;

  public static final int MAX_RANK = 64;

  private final long[] dims;
  private final long numel;

  private Shape(long[] dims, long numel) {
    this.dims = dims;
    this.numel = numel;
  }

  public static Shape of(long... dims) {
    checkRank(dims.length);
    // The product skips zeros, so that no product of a subset of the dimensions overflows either.
    long product = 1;
    boolean empty = false;
    for (long dim : dims) {
      if (dim < 0) {
        throw new InvalidDataException("shape %s has a negative dimension", Arrays.toString(dims));
      }
      if (dim > Long.MAX_VALUE / product) {
        throw new InvalidDataException("shape %s is too large", Arrays.toString(dims));
      }
      empty |= dim == 0;
      product *= Math.max(dim, 1);
    }
    return new Shape(dims.clone(), empty ? 0 : product);
  }

  /** Returns {@code rank} as an int, or throws if it is outside {@code [0, MAX_RANK]}. */
  public static int checkRank(long rank) {
    if (rank < 0 || rank > MAX_RANK) {
      throw new InvalidDataException("a shape has %d dimensions; the limit is %d", rank, MAX_RANK);
    }
    return (int) rank;
  }

  public int rank() {
    return dims.length;
  }

  public long dim(int axis) {
    return dims[axis];
  }

  public long[] dims() {
    return dims.clone();
  }

  public long numel() {
    return numel;
  }

  /** Returns the row-major stride of {@code axis}, in elements. */
  public long stride(int axis) {
    long stride = 1;
    for (int inner = axis + 1; inner < dims.length; inner++) {
      stride *= dims[inner];
    }
    return stride;
  }

  public long[] strides() {
    long[] strides = new long[dims.length];
    Arrays.setAll(strides, this::stride);
    return strides;
  }

  @Override
  public boolean equals(Object other) {
    return other instanceof Shape shape && Arrays.equals(dims, shape.dims);
  }

  @Override
  public int hashCode() {
    return Arrays.hashCode(dims);
  }

  @Override
  public String toString() {
    return Arrays.toString(dims);
  }

  /**
   * Returns whether both shapes are non-empty and equal except for axis 0, as after a vocabulary
   * resize.
   */
  public boolean differsOnlyInRowCount(Shape other) {
    return numel > 0
        && other.numel > 0
        && rank() == other.rank()
        && rank() > 0
        && Arrays.equals(dims, 1, rank(), other.dims, 1, rank());
  }

  /**
   * Returns the shape of one value per index of {@code axis}. It is a vector, unless an earlier
   * axis has the same dimension and would make that ambiguous.
   */
  public Shape toChannelShape(long axis) {
    if (axis < 0 || axis >= rank()) {
      throw new InvalidDataException("the file is damaged: shape %s has no axis %d", this, axis);
    }
    long channels = dims[(int) axis];
    long[] broadcastDims = new long[rank()];
    Arrays.setAll(broadcastDims, other -> other == axis ? channels : 1);
    return Arrays.stream(dims).limit(axis).anyMatch(dim -> dim == channels)
        ? of(broadcastDims)
        : of(channels);
  }
}
