package io.tensorckpt.simd;

import io.tensorckpt.tensor.DType;
import java.util.Arrays;

class DoubleArithmetic extends Arithmetic<double[]> {
  DoubleArithmetic(int lanes) {
    super(DType.FLOAT64, lanes);
  }

  @Override
  public final double[] allocate(int length) {
    return new double[length];
  }

  @Override
  public final double get(double[] array, int index) {
    return array[index];
  }

  @Override
  public final void set(double[] array, int index, double value) {
    array[index] = value;
  }

  @Override
  public final void fill(double[] array, int offset, int count, double value) {
    Arrays.fill(array, offset, offset + count, value);
  }
}
