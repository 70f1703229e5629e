package io.tensorckpt.kernel;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.tensor.Tensor;
import io.tensorckpt.testing.TestCheckpoints;
import java.nio.ByteBuffer;
import java.util.Random;

/** Operands of small integers, whose products and sums every path must get exactly. */
final class TestTensors {
  private static final DType[] DTYPES = {
    DType.FLOAT32, DType.FLOAT32, DType.FLOAT64, DType.BFLOAT16, DType.FLOAT16,
    DType.INT4, DType.INT64, DType.FLOAT4_E2M1FN, DType.FLOAT8_E4M3FN, DType.Q8_0
  };

  private TestTensors() {}

  static Tensor generate(Random random, long... dims) {
    return of(random, DTYPES[random.nextInt(DTYPES.length)], dims);
  }

  static Tensor of(Random random, DType dtype, long... dims) {
    Shape shape = Shape.of(dims);
    if (dtype != DType.Q8_0) {
      return Kernels.of(random.ints(shape.numel(), -4, 5).asDoubleStream().toArray(), dtype, dims);
    }
    if (shape.numel() % dtype.unitElements() != 0) {
      return of(random, DType.INT8, dims);
    }
    Tensor blocks = ResultBuffer.allocate(dtype, shape);
    for (ByteBuffer bytes = blocks.buffer(); bytes.hasRemaining(); ) {
      bytes.putShort(random.nextBoolean() ? (short) 0x3C00 : (short) 0x4000);
      random.ints(dtype.unitElements(), -2, 3).forEach(code -> bytes.put((byte) code));
    }
    return blocks;
  }

  static long[] unravelIndex(long flat, long[] dims) {
    long[] index = new long[dims.length];
    for (int axis = dims.length - 1; axis >= 0; axis--) {
      index[axis] = flat % dims[axis];
      flat /= dims[axis];
    }
    return index;
  }

  /**
   * Returns the row-major offset of {@code index}, whose trailing axes are broadcast to {@code
   * dims}.
   */
  static int ravelIndex(long[] index, long[] dims) {
    long flat = 0;
    for (int axis = 0; axis < dims.length; axis++) {
      flat = flat * dims[axis] + index[index.length - dims.length + axis] % dims[axis];
    }
    return (int) flat;
  }

  static void assertTensorEquals(Tensor actual, long[] dims, double[] expected) {
    assertThat(actual.shape()).isEqualTo(Shape.of(dims));
    double[] values = TestCheckpoints.decodeValues(actual);
    for (int i = 0; i < values.length; i++) {
      if (values[i] != expected[i] && !(Double.isNaN(values[i]) && Double.isNaN(expected[i]))) {
        assertThat(values[i]).as("element %d of %s", i, actual.shape()).isEqualTo(expected[i]);
      }
    }
  }
}
