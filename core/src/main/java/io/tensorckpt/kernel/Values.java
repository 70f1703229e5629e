package io.tensorckpt.kernel;

import io.tensorckpt.io.ReadSession;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.ByteWindow;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Operand;
import io.tensorckpt.tensor.Tensor;

/**
 * Real numbers in row-major order, with random access by element offset. An instance is not
 * thread-safe and owns no resources: the caller closes any session that it reads through.
 */
public interface Values {
  static Values of(Tensor tensor) {
    return of(tensor.dtype(), tensor.openWindow());
  }

  static Values of(DType dtype, Operand.Window window) {
    return new ValueReader.Windowed(dtype, window);
  }

  /**
   * Returns the values of a stored tensor. A failed read throws {@link
   * java.io.UncheckedIOException}.
   */
  static Values of(TensorDescriptor tensor, ReadSession session) {
    return new ValueReader.Stored(tensor, session);
  }

  /** Returns stored values with a read buffer, for many short reads. */
  static Values ofBuffered(DType dtype, ByteSource bytes, ReadSession session) {
    return of(dtype, new ByteWindow(bytes, session)::fetch);
  }

  /**
   * Reads values, rounded to the nearest float32.
   *
   * @param offset the row-major index of the first element
   * @param target receives the values
   * @param targetOffset the index in {@code target} of the first value
   * @param count the element count; the range must lie within the tensor
   * @throws java.io.UncheckedIOException if stored bytes cannot be read
   */
  void read(long offset, float[] target, int targetOffset, int count);

  /**
   * Reads values like {@link #read(long, float[], int, int)}, but exactly, except for integers
   * above 2^53.
   */
  void read(long offset, double[] target, int targetOffset, int count);

  /**
   * Hints that {@code count} elements at {@code offset} will be read after the ranges hinted
   * before.
   */
  default void prefetch(long offset, long count) {}

  /**
   * Hints that {@code count} elements at {@code offset} will be read out of order or repeatedly.
   */
  default void pinRange(long offset, long count) {}

  /**
   * Returns {@code this - base}, computed in float64. Give each stored operand its own session, for
   * separate read-ahead.
   */
  default Values minus(Values base) {
    return new Difference(this, base);
  }
}
