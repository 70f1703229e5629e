package io.tensorckpt.spark.function;

import io.tensorckpt.kernel.Kernels;
import io.tensorckpt.kernel.Values;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Operand;
import io.tensorckpt.tensor.Tensor;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.catalyst.expressions.UnsafeArrayData;
import org.apache.spark.sql.catalyst.util.ArrayData;

/** Between tensors and Spark's {@code array<double>}, without a whole Java array on the way. */
final class DoubleArrays {
  private static final int BATCH_SIZE = 2048;

  /** Spark keeps 8 bytes and a bit for each element. */
  private static final long MAX_LENGTH = Tensor.MAX_BYTES * 8L / 65;

  private DoubleArrays() {}

  static ArrayData of(double[] values) {
    checkLength(values.length, "the result");
    return UnsafeArrayData.fromPrimitiveArray(values);
  }

  static ArrayData of(Operand tensor) {
    Values values = Values.of(tensor.dtype(), tensor.openWindow());
    int length = checkLength(tensor.shape().numel(), tensor.dtype() + " " + tensor.shape());
    UnsafeArrayData array = UnsafeArrayData.createFreshArray(length, Double.BYTES);
    // Its setter costs several times the rest, so the values go straight into the words under it.
    long[] words = (long[]) array.getBaseObject();
    int first = words.length - length;
    double[] batch = new double[Math.min(BATCH_SIZE, length)];
    for (int offset = 0; offset < length; offset += BATCH_SIZE) {
      int count = Math.min(BATCH_SIZE, length - offset);
      values.read(offset, batch, 0, count);
      for (int i = 0; i < count; i++) {
        words[first + offset + i] = Double.doubleToRawLongBits(batch[i]);
      }
    }
    return array;
  }

  /** Converts Spark ML's struct of type, size, indices and values. A dense one has no indices. */
  static ArrayData fromVector(InternalRow vector) {
    ArrayData values = vector.getArray(3);
    if (vector.isNullAt(2)) {
      return values;
    }
    ArrayData indices = vector.getArray(2);
    double[] dense = new double[checkLength(vector.getInt(1), "the vector")];
    for (int i = 0; i < indices.numElements(); i++) {
      dense[indices.getInt(i)] = values.getDouble(i);
    }
    return of(dense);
  }

  static Tensor toTensor(ArrayData array, DType dtype, long[] dims) {
    return Kernels.of(
        array.numElements(),
        index -> {
          if (array.isNullAt(index)) {
            throw new InvalidDataException("there is a null in the values");
          }
          return array.getDouble(index);
        },
        dtype,
        dims);
  }

  private static int checkLength(long length, String what) {
    if (length > MAX_LENGTH) {
      throw new InvalidDataException(
          "%s is too large for a cell as array<double>: %d elements, of at most %d; compute on the"
              + " pieces that the chunks view gives",
          what, length, MAX_LENGTH);
    }
    return (int) length;
  }
}
