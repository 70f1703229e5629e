package io.tensorckpt.spark.function;

import static io.tensorckpt.spark.function.Parameter.optional;
import static io.tensorckpt.spark.function.Parameter.required;
import static io.tensorckpt.spark.function.SqlType.ATTRIBUTES;
import static io.tensorckpt.spark.function.SqlType.DOUBLE;
import static io.tensorckpt.spark.function.SqlType.DOUBLES;
import static io.tensorckpt.spark.function.SqlType.INTEGER;
import static io.tensorckpt.spark.function.SqlType.INTEGERS;
import static io.tensorckpt.spark.function.SqlType.STRING;
import static io.tensorckpt.spark.function.SqlType.TENSOR;

import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.TensorType;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.function.Function;
import java.util.stream.IntStream;
import org.apache.spark.sql.types.DataType;
import org.jspecify.annotations.Nullable;

/** The SQL functions: the parameters and result type of each. */
public enum TensorFunction {
  MATMUL(
      TENSOR,
      "The matrix product, by the rules of NumPy's matmul.",
      required("a", TENSOR),
      required("b", TENSOR)),
  IM2COL(
      TENSOR,
      "The patch matrix [N, C * prod(kernel_shape), L] of x, under ONNX Conv's attributes.",
      required("x", TENSOR),
      required("attrs", ATTRIBUTES)),
  CONV(
      TENSOR,
      "The convolution of x with the filters w, under ONNX Conv's attributes. The bias may be null.",
      required("x", TENSOR),
      required("w", TENSOR),
      new Parameter("bias", TENSOR, true, true),
      optional("attrs", ATTRIBUTES)),
  ADD(
      TENSOR,
      "a + alpha * b, broadcast. Alpha is 1 if left out.",
      required("a", TENSOR),
      required("b", TENSOR),
      optional("alpha", DOUBLE)),
  CAST(
      TENSOR,
      "The tensor in another dtype, rounded to nearest even. Block types are dequantized.",
      required("t", TENSOR),
      required("dtype", STRING)),
  TRANSPOSE(
      TENSOR,
      "The tensor with its axes in the given order, or else reversed.",
      required("t", TENSOR),
      optional("axes", INTEGERS)),
  RESHAPE(
      TENSOR,
      "The same elements in another shape, one dimension of which may be -1.",
      required("t", TENSOR),
      required("shape", INTEGERS)),
  VALUES(DOUBLES, "The elements as doubles, in row-major order.", required("t", TENSOR)),
  OF(
      TENSOR,
      "The tensor of an array or an ML vector. The dtype is float32 if left out.",
      required("values", DOUBLES),
      required("shape", INTEGERS),
      optional("dtype", STRING)),
  NORMS(
      DOUBLES,
      "One L2 norm for each index of the axis.",
      required("t", TENSOR),
      required("axis", INTEGER)),
  SINGULAR_VALUES(
      DOUBLES,
      "The k largest singular values of the tensor as a [shape[0], rest] matrix.",
      required("t", TENSOR),
      required("k", INTEGER)),
  LOAD(
      TENSOR,
      "A stored tensor as a constant, which each executor reads and packs once.",
      required("path", STRING),
      required("name", STRING)),
  MULTIPLY(
      TENSOR, "The elementwise product, broadcast.", required("a", TENSOR), required("b", TENSOR)),
  ACTIVATION(
      TENSOR,
      "relu, gelu, silu, sigmoid or tanh of each element, or softmax along the last axis.",
      required("t", TENSOR),
      required("kind", STRING)),
  POOL(
      TENSOR,
      "The max or average of each window of x, under ONNX Conv's attributes.",
      required("x", TENSOR),
      required("kind", STRING),
      required("attrs", ATTRIBUTES)),
  BATCH_NORM(
      TENSOR,
      "ONNX's BatchNormalization along axis 1. Epsilon is 1e-5 if left out.",
      required("x", TENSOR),
      required("scale", TENSOR),
      required("bias", TENSOR),
      required("mean", TENSOR),
      required("variance", TENSOR),
      optional("epsilon", DOUBLE)),
  REDUCE(
      TENSOR,
      "The sum, mean, max or min over the axes, which are dropped.",
      required("t", TENSOR),
      required("kind", STRING),
      required("axes", INTEGERS)),
  SLICE(
      TENSOR,
      "The indices from start up to end of one axis. Negative ones count from the end.",
      required("t", TENSOR),
      required("axis", INTEGER),
      required("start", INTEGER),
      required("end", INTEGER));

  private final SqlType result;
  private final String description;

  @SuppressWarnings("ImmutableEnumChecker")
  private final List<Parameter> parameters;

  TensorFunction(SqlType result, String description, Parameter... parameters) {
    this.result = result;
    this.description = description;
    this.parameters = List.of(parameters);
  }

  /** Returns whether it converts values to a dtype that the caller names. */
  public boolean isCasting() {
    return this == CAST || this == OF;
  }

  public boolean hasResultType() {
    return KernelCalls.findTypeRule(this) != null;
  }

  /** Returns null if the result is null, or has no type rule, or if the call would fail. */
  @Nullable TensorType findResultType(Arguments arguments) {
    Function<Arguments, TensorType> rule = KernelCalls.findTypeRule(this);
    try {
      return rule == null || returnsNull(arguments) ? null : rule.apply(arguments);
    } catch (InvalidDataException invalid) {
      return null;
    }
  }

  boolean returnsNull(Arguments arguments) {
    for (int i = 0; i < arguments.row().numFields(); i++) {
      if (!arguments.hasArgument(i) && !parameters.get(i).nullable()) {
        return true;
      }
    }
    return false;
  }

  public boolean isTensorParameter(int index) {
    return parameters.get(index).type() == TENSOR;
  }

  /** For the tensors among these arguments, which come first. */
  public List<TensorStruct> findTensorStructs(List<DataType> arguments) {
    return IntStream.range(0, arguments.size())
        .filter(this::isTensorParameter)
        .mapToObj(i -> TensorStruct.of(arguments.get(i)))
        .toList();
  }

  public String sqlName() {
    return "tensor_" + name().toLowerCase(Locale.ROOT);
  }

  /** Such as {@code tensor_add(a, b[, alpha])}. */
  String formatSignature() {
    StringBuilder text = new StringBuilder(sqlName()).append('(').append(parameters.get(0).name());
    String closing = "";
    for (Parameter parameter : parameters.subList(1, parameters.size())) {
      text.append(parameter.optional() ? "[, " : ", ").append(parameter.name());
      closing += parameter.optional() ? "]" : "";
    }
    return text + closing + ")";
  }

  public DataType resultType() {
    return result.dataType();
  }

  public String usage() {
    return formatSignature() + " - " + description;
  }

  /** The types that arguments of these types must take. */
  public List<DataType> resolveArgumentTypes(List<DataType> given) {
    if (given.size() > parameters.size()
        || (given.size() < parameters.size() && !parameters.get(given.size()).optional())) {
      throw new InvalidDataException(
          "%s cannot take %d argument(s)", formatSignature(), given.size());
    }
    List<DataType> types = new ArrayList<>();
    for (int i = 0; i < given.size(); i++) {
      try {
        types.add(parameters.get(i).type().resolveType(given.get(i)));
      } catch (InvalidDataException e) {
        throw createArgumentError(i, String.valueOf(e.getMessage()));
      }
    }
    return types;
  }

  public InvalidDataException createArgumentError(int argument, String reason) {
    return new InvalidDataException(
        "%s, argument %s: %s", formatSignature(), parameters.get(argument).name(), reason);
  }
}
