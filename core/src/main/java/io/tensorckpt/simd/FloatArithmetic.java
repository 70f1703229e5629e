package io.tensorckpt.simd;

import io.tensorckpt.tensor.DType;
import java.util.Arrays;

class FloatArithmetic extends Arithmetic<float[]> {
  FloatArithmetic(int lanes) {
    super(DType.FLOAT32, lanes);
  }

  @Override
  public final float[] allocate(int length) {
    return new float[length];
  }

  @Override
  public final double get(float[] array, int index) {
    return array[index];
  }

  @Override
  public final void set(float[] array, int index, double value) {
    array[index] = (float) value;
  }

  @Override
  public final void fill(float[] array, int offset, int count, double value) {
    Arrays.fill(array, offset, offset + count, (float) value);
  }
}
