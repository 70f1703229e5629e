package io.tensorckpt.spark.function;

import io.tensorckpt.codec.Overflow;
import io.tensorckpt.codec.OverflowGuard;
import io.tensorckpt.kernel.Activation;
import io.tensorckpt.kernel.CastKernel;
import io.tensorckpt.kernel.Kernels;
import io.tensorckpt.kernel.MatmulBatch;
import io.tensorckpt.kernel.Pooling;
import io.tensorckpt.kernel.Reduction;
import io.tensorckpt.kernel.ResultTypes;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Operand;
import io.tensorckpt.tensor.Tensor;
import io.tensorckpt.tensor.TensorType;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;

/** Maps each function's arguments to its kernel. */
final class KernelCalls {
  private static final double DEFAULT_EPSILON = 1e-5;

  private KernelCalls() {}

  /** Returns a {@link Tensor} or a Spark array. Only nullable arguments may be null. */
  static Object apply(TensorFunction function, Arguments arguments, @Nullable MatmulBatch batch) {
    return switch (function) {
      case LOAD -> throw new IllegalStateException("tensor_load is resolved during planning");
      case MATMUL ->
          batch == null
              ? Kernels.matmul(arguments.getOperand(0), arguments.getOperand(1))
              : batch.enqueue(arguments.getOperand(0), arguments.getOperand(1));
      case IM2COL -> Kernels.im2col(arguments.loadTensor(0), arguments.getAttributes(1));
      case CONV ->
          Kernels.conv(
              arguments.loadTensor(0),
              arguments.getOperand(1),
              arguments.hasArgument(2) ? arguments.loadTensor(2) : null,
              arguments.getAttributes(3));
      case ADD ->
          Kernels.add(
              arguments.getOperand(0),
              arguments.getOperand(1),
              arguments.hasArgument(2) ? arguments.getDouble(2) : 1);
      case MULTIPLY -> Kernels.multiply(arguments.getOperand(0), arguments.getOperand(1));
      case ACTIVATION ->
          Kernels.activation(arguments.getOperand(0), arguments.getChoice(1, Activation.values()));
      case POOL ->
          Kernels.pool(
              arguments.getOperand(0),
              arguments.getChoice(1, Pooling.values()),
              arguments.getAttributes(2));
      case BATCH_NORM ->
          Kernels.batchNorm(
              arguments.getOperand(0),
              arguments.loadTensor(1),
              arguments.loadTensor(2),
              arguments.loadTensor(3),
              arguments.loadTensor(4),
              arguments.hasArgument(5) ? arguments.getDouble(5) : DEFAULT_EPSILON);
      case REDUCE ->
          Kernels.reduce(
              arguments.getOperand(0),
              arguments.getChoice(1, Reduction.values()),
              arguments.getInts(2));
      case SLICE ->
          Kernels.slice(
              arguments.getOperand(0),
              arguments.getInt(1),
              arguments.getLong(2),
              arguments.getLong(3));
      case CAST -> cast(arguments.getOperand(0), arguments.getDtype(1), arguments.overflow());
      case TRANSPOSE -> Kernels.transpose(arguments.getOperand(0), arguments.getPermutation());
      case RESHAPE -> Kernels.reshape(arguments.loadTensor(0), arguments.getLongs(1));
      case VALUES -> DoubleArrays.of(arguments.getOperand(0));
      case OF -> buildTensor(arguments);
      case NORMS -> DoubleArrays.of(Kernels.norms(arguments.getOperand(0), arguments.getInt(1)));
      case SINGULAR_VALUES ->
          DoubleArrays.of(Kernels.singularValues(arguments.loadTensor(0), arguments.getInt(1)));
    };
  }

  /** Returns null if the type of the function's result is known only by computing it. */
  static @Nullable Function<Arguments, TensorType> findTypeRule(TensorFunction function) {
    return switch (function) {
      case MATMUL -> it -> ResultTypes.matmul(it.getType(0), it.getType(1));
      case ADD, MULTIPLY -> it -> ResultTypes.add(it.getType(0), it.getType(1));
      case CAST -> it -> new TensorType(it.getDtype(1), it.getType(0).shape());
      case TRANSPOSE -> it -> ResultTypes.transpose(it.getType(0), it.getPermutation());
      case SLICE ->
          it -> ResultTypes.slice(it.getType(0), it.getInt(1), it.getLong(2), it.getLong(3));
      case RESHAPE ->
          it ->
              new TensorType(
                  it.getType(0).dtype(),
                  ResultTypes.inferShape(it.getType(0).shape().numel(), it.getLongs(1)));
      default -> null;
    };
  }

  private static Tensor cast(Operand tensor, DType dtype, Overflow overflow) {
    if (overflow == Overflow.ALLOW) {
      return Kernels.cast(tensor, dtype);
    }
    try {
      return CastKernel.of(tensor, dtype, overflow);
    } catch (InvalidDataException e) {
      throw new InvalidDataException(
          "cast of %s %s: %s", tensor.dtype(), tensor.shape(), String.valueOf(e.getMessage()));
    }
  }

  private static Tensor buildTensor(Arguments arguments) {
    DType dtype = arguments.hasArgument(2) ? arguments.getDtype(2) : DType.FLOAT32;
    boolean isGuarded =
        arguments.overflow() != Overflow.ALLOW && OverflowGuard.isNeeded(DType.FLOAT64, dtype);
    Tensor tensor =
        DoubleArrays.toTensor(
            arguments.getDoubles(0), isGuarded ? DType.FLOAT64 : dtype, arguments.getLongs(1));
    return isGuarded ? cast(tensor, dtype, arguments.overflow()) : tensor;
  }
}
