package io.tensorckpt.spark.function;

import io.tensorckpt.codec.Overflow;
import io.tensorckpt.kernel.ConstantOperand;
import io.tensorckpt.kernel.MatmulBatch;
import io.tensorckpt.source.descriptor.StoredOperand;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.spark.exec.SparkExecutor;
import io.tensorckpt.spark.scan.StoredTensor;
import io.tensorckpt.tensor.Cancellation;
import io.tensorckpt.tensor.Tensor;
import io.tensorckpt.tensor.TensorType;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CancellationException;
import java.util.function.Supplier;
import org.apache.spark.TaskContext;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.catalyst.expressions.UnsafeArrayData;
import org.jspecify.annotations.Nullable;

/** Evaluates one call in a plan, row by row. Not thread-safe. */
public final class CallEvaluator {
  private final TensorFunction function;
  private final List<TensorStruct> structs;
  private final Overflow overflow;
  private final List<@Nullable Object> literals;
  private final boolean hasDescribed;
  private final DescribedOperands described = new DescribedOperands();

  private @Nullable Object lastConstantKey;
  private @Nullable Object lastConstant;

  /**
   * @param literals for each argument, a value that identifies it if it is the same in all rows, or
   *     else null
   */
  public CallEvaluator(
      TensorFunction function,
      List<TensorStruct> structs,
      Overflow overflow,
      List<@Nullable Object> literals) {
    this.function = function;
    this.structs = structs;
    this.overflow = overflow;
    this.literals = literals;
    hasDescribed = structs.stream().anyMatch(TensorStruct::isDescribed);
  }

  /** Returns the result without its bytes, or null if the call itself would fail. */
  public @Nullable Object inferResult(InternalRow row) {
    TensorType type = function.findResultType(new Arguments(row, structs, overflow));
    return type == null ? null : TensorStruct.toRow(type, new byte[0]);
  }

  /** Returns the result of {@code tensor_load}. */
  public Object load(StoredTensor tensor) {
    return getOrCreateConstant(tensor, tensor::toConstant);
  }

  /**
   * Stops if the task that calls it is cancelled.
   *
   * @param batch if not null, the elements of a product may be valid only after {@link #flushBatch}
   */
  public @Nullable Object evaluate(InternalRow row, @Nullable MatmulBatch batch) {
    Arguments arguments = new Arguments(row, structs, overflow);
    if (function.returnsNull(arguments)) {
      return null;
    }
    Map<Integer, TensorDescriptor> storedTensors =
        hasDescribed ? resolveDescribed(arguments) : Map.of();
    if (!storedTensors.isEmpty()) {
      return computeFromFiles(arguments, storedTensors);
    }
    List<Object> key = findConstantKey(arguments);
    TensorType type = key == null ? null : function.findResultType(arguments);
    if (key == null || type == null) {
      return toResult(computeValue(arguments, batch));
    }
    return getOrCreateConstant(
        key,
        () -> ConstantOperand.ofComputed(key, type, () -> (Tensor) computeValue(arguments, null)));
  }

  /** Computes the products that {@link #evaluate} deferred. Stops if the task is cancelled. */
  public static void flushBatch(MatmulBatch batch) {
    callCancellably(() -> {
      batch.flush();
      return true;
    });
  }

  /** Returns the heap bytes that a function's result holds alone, and 0 for other values. */
  public static long countResultBytes(@Nullable Object value) {
    if (value instanceof OperandRow row && row.operand instanceof Tensor tensor) {
      return tensor.data().length;
    }
    return value instanceof UnsafeArrayData array ? array.getSizeInBytes() : 0;
  }

  /** Opens the described arguments that are constants, and returns the others by index. */
  private Map<Integer, TensorDescriptor> resolveDescribed(Arguments arguments) {
    Map<Integer, TensorDescriptor> storedTensors = new HashMap<>();
    for (int i = 0; i < structs.size(); i++) {
      if (structs.get(i).isDescribed() && arguments.hasArgument(i)) {
        Object resolved = described.resolve(arguments.getData(i), arguments.getType(i));
        if (resolved instanceof ConstantOperand constant) {
          arguments.opened()[i] = constant;
        } else {
          storedTensors.put(i, (TensorDescriptor) resolved);
        }
      }
    }
    return storedTensors;
  }

  private Object computeFromFiles(
      Arguments arguments, Map<Integer, TensorDescriptor> storedTensors) {
    return StoredTensor.read(
        new SparkExecutor.TaskScopeFactory(null),
        session -> {
          storedTensors.forEach((index, tensor) ->
              arguments.opened()[index] = new StoredOperand(tensor, session, index));
          return toResult(computeValue(arguments, null));
        });
  }

  /** Returns the key of the result if it derives from constants alone, as a transposed weight. */
  private @Nullable List<Object> findConstantKey(Arguments arguments) {
    if (!function.hasResultType() || arguments.findConstant(0) == null) {
      return null;
    }
    List<Object> key = new ArrayList<>(List.of(function, overflow));
    for (int i = 0; i < literals.size(); i++) {
      ConstantOperand constant = arguments.findConstant(i);
      Object part = constant == null ? literals.get(i) : constant.getKey();
      if (part == null) {
        return null;
      }
      key.add(part);
    }
    return key;
  }

  private Object getOrCreateConstant(Object key, Supplier<ConstantOperand> factory) {
    if (lastConstant == null || !key.equals(lastConstantKey)) {
      lastConstant = new OperandRow(factory.get());
      lastConstantKey = key;
    }
    return lastConstant;
  }

  private static Object toResult(Object value) {
    return value instanceof Tensor tensor ? new OperandRow(tensor) : value;
  }

  private Object computeValue(Arguments arguments, @Nullable MatmulBatch batch) {
    return callCancellably(() -> KernelCalls.apply(function, arguments, batch));
  }

  private static Object callCancellably(Supplier<Object> computation) {
    TaskContext task = TaskContext.get();
    Runnable check =
        () -> {
          if (task != null && task.isInterrupted()) {
            throw new CancellationException("cancelled");
          }
        };
    return Cancellation.callWithCheck(check, computation);
  }
}
