package io.tensorckpt.kernel;

import io.tensorckpt.source.strided.StridedSource;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Operand;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.tensor.Tensor;
import io.tensorckpt.tensor.TensorType;
import java.util.Arrays;

/** Permutes axes. */
public final class TransposeKernel {
  private TransposeKernel() {}

  public static Tensor of(Operand tensor, int[] axes) {
    Shape shape = tensor.shape();
    TensorType type = ResultTypes.transpose(tensor.getType(), axes);
    DType alignedDtype = Elements.getByteAlignedDtype(tensor.dtype());
    Tensor result = ResultBuffer.allocate(alignedDtype, type.shape());
    if (shape.numel() > 0) {
      long[] strides =
          Arrays.stream(axes)
              .mapToLong(axis -> shape.stride(ResultTypes.normalizeAxis(axis, shape)))
              .toArray();
      Operand source =
          alignedDtype == tensor.dtype() ? tensor : CastKernel.of(tensor, alignedDtype);
      StridedSource.copy(
          source.openWindow(), alignedDtype.unitBytes(), result.shape(), strides, result.data());
    }
    return CastKernel.of(result, type.dtype());
  }
}
