package io.tensorckpt.kernel;

import io.tensorckpt.codec.Decoder;
import io.tensorckpt.codec.Encoder;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Operand;
import io.tensorckpt.tensor.Tensor;
import java.util.Arrays;
import java.util.List;
import java.util.function.IntToDoubleFunction;
import java.util.function.Supplier;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;

/**
 * Computes on tensors in memory, on the calling thread. Arithmetic returns float64 if an input is
 * float64, else float32. Incompatible arguments throw a {@link InvalidDataException} with their
 * shapes before the result is allocated. A result may share its bytes with an argument.
 *
 * <p>The overloads that take an {@link Operand} serve the SQL functions. Their results are
 * bit-identical, except that a product with a {@link ConstantOperand} may round differently.
 */
public final class Kernels {
  private Kernels() {}

  /** NumPy's {@code matmul}. */
  public static Tensor matmul(Tensor a, Tensor b) {
    return matmul((Operand) a, b);
  }

  public static Tensor matmul(Operand a, Operand b) {
    MatmulBatch batch = new MatmulBatch();
    Tensor product = batch.enqueue(a, b);
    batch.flush();
    return product;
  }

  /** The patch matrix {@code [N, C * prod(kernel), L]}, as torch's {@code unfold} lays it out. */
  public static Tensor im2col(Tensor x, ConvAttributes attributes) {
    return withErrorContext("im2col", () -> Patches.im2col(x, attributes), x);
  }

  /** ONNX's Conv. The filters are {@code [M, C / group, kernel...]} in either layout. */
  public static Tensor conv(Tensor x, Tensor w, @Nullable Tensor bias, ConvAttributes attributes) {
    return conv(x, (Operand) w, bias, attributes);
  }

  public static Tensor conv(Tensor x, Operand w, @Nullable Tensor bias, ConvAttributes attributes) {
    return withErrorContext("conv", () -> Convolution.of(x, w, bias, attributes), x, w);
  }

  /** ONNX's MaxPool or AveragePool. {@code attributes} must have a kernel shape. */
  public static Tensor pool(Operand x, Pooling kind, ConvAttributes attributes) {
    return withErrorContext("pool", () -> kind.apply(x, attributes), x);
  }

  /** ONNX's BatchNormalization: each parameter has one value for each index of axis 1. */
  public static Tensor batchNorm(
      Operand x, Tensor scale, Tensor bias, Tensor mean, Tensor variance, double epsilon) {
    return withErrorContext(
        "batch norm",
        () -> BatchNormKernel.of(x, List.of(scale, bias, mean, variance), epsilon),
        x);
  }

  public static Tensor activation(Operand tensor, Activation kind) {
    return withErrorContext("activation", () -> kind.apply(tensor), tensor);
  }

  /** Reduces over {@code axes}, and drops them. */
  public static Tensor reduce(Operand tensor, Reduction kind, int... axes) {
    return withErrorContext("reduce", () -> kind.apply(tensor, axes), tensor);
  }

  /** The indices {@code start:end} of one axis, by Python's rules. Block types give float32. */
  public static Tensor slice(Operand tensor, int axis, long start, long end) {
    return tensor instanceof ConstantOperand constant
        ? constant.readPart(source -> slice(source, axis, start, end))
        : withErrorContext("slice", () -> SliceKernel.of(tensor, axis, start, end), tensor);
  }

  /** The elementwise product, broadcast. */
  public static Tensor multiply(Operand a, Operand b) {
    return withErrorContext("multiply", () -> BroadcastKernel.multiply(a, b), a, b);
  }

  /** {@code a + alpha * b}, broadcast. */
  public static Tensor add(Tensor a, Tensor b, double alpha) {
    return add((Operand) a, b, alpha);
  }

  public static Tensor add(Operand a, Operand b, double alpha) {
    return withErrorContext("add", () -> BroadcastKernel.add(a, b, alpha), a, b);
  }

  /** Rounds as {@link Encoder} does. */
  public static Tensor cast(Tensor tensor, DType dtype) {
    return cast((Operand) tensor, dtype);
  }

  public static Tensor cast(Operand tensor, DType dtype) {
    return withErrorContext("cast", () -> CastKernel.of(tensor, dtype), tensor);
  }

  /** Reverses the axes. */
  public static Tensor transpose(Tensor tensor) {
    return transpose(tensor, ResultTypes.getReversedAxes(tensor.shape()));
  }

  /** Axis {@code i} of the result is the tensor's {@code axes[i]}. Block types give float32. */
  public static Tensor transpose(Tensor tensor, int[] axes) {
    return transpose((Operand) tensor, axes);
  }

  public static Tensor transpose(Operand tensor, int[] axes) {
    return withErrorContext("transpose", () -> TransposeKernel.of(tensor, axes), tensor);
  }

  /** One of {@code dims} may be -1, and is then inferred from the element count. */
  public static Tensor reshape(Tensor tensor, long... dims) {
    return withErrorContext(
        "reshape",
        () ->
            new Tensor(
                tensor.dtype(),
                ResultTypes.inferShape(tensor.shape().numel(), dims),
                tensor.data()),
        tensor);
  }

  /** The elements in row-major order. */
  public static double[] values(Tensor tensor) {
    return withErrorContext(
        "values",
        () -> {
          Values source = Values.of(tensor);
          int byteCount = ResultBuffer.checkSize(DType.FLOAT64, tensor.shape());
          double[] values = new double[byteCount / Double.BYTES];
          source.read(0, values, 0, values.length);
          return values;
        },
        tensor);
  }

  /**
   * Returns a tensor of {@code values}, rounded as by {@link #cast}. One of {@code dims} may be -1.
   */
  public static Tensor of(double[] values, DType dtype, long... dims) {
    return of(values.length, index -> values[index], dtype, dims);
  }

  /**
   * Returns a tensor of {@code count} elements, where {@code value} maps a row-major index to its
   * value.
   */
  public static Tensor of(int count, IntToDoubleFunction value, DType dtype, long... dims) {
    ResultBuffer output = new ResultBuffer(dtype, ResultTypes.inferShape(count, dims));

    double[] batch = new double[Math.min(Decoder.BATCH_SIZE, count)];
    for (long offset = 0; offset < count; offset += batch.length) {
      int start = (int) offset;
      int length = Math.min(batch.length, count - start);
      for (int i = 0; i < length; i++) {
        batch[i] = value.applyAsDouble(start + i);
      }
      output.write(offset, length, batch, 0);
    }
    return output.tensor;
  }

  /** One L2 norm for each index of the axis. */
  public static double[] norms(Tensor tensor, int axis) {
    return norms((Operand) tensor, axis);
  }

  public static double[] norms(Operand tensor, int axis) {
    return withErrorContext("norms", () -> Norms.of(tensor, axis), tensor);
  }

  /** See {@link SingularValues#top}. */
  public static double[] singularValues(Tensor tensor, int count) {
    return withErrorContext(
        "singular values",
        () -> SingularValues.top(tensor.shape(), count, Values.of(tensor)),
        tensor);
  }

  static <T> T withErrorContext(String operation, Supplier<T> computation, Operand... operands) {
    try {
      return computation.get();
    } catch (InvalidDataException e) {
      throw new InvalidDataException(
          "%s of %s: %s",
          operation,
          Arrays.stream(operands)
              .map(operand -> operand.dtype() + " " + operand.shape())
              .collect(Collectors.joining(" and ")),
          String.valueOf(e.getMessage()));
    }
  }
}
