package io.tensorckpt.spark.function;

import io.tensorckpt.codec.Overflow;
import io.tensorckpt.tensor.InvalidDataException;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Objects;
import java.util.Optional;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.connector.catalog.functions.BoundFunction;
import org.apache.spark.sql.connector.catalog.functions.ScalarFunction;
import org.apache.spark.sql.connector.catalog.functions.UnboundFunction;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.StructType;
import org.jspecify.annotations.Nullable;

/**
 * A function as a catalog offers it, on public API alone. It copies each cell more often than the
 * session's function of the same name does.
 */
public final class CatalogFunction implements UnboundFunction, ScalarFunction<@Nullable Object> {
  private static final long serialVersionUID = 1;

  private final TensorFunction function;
  private final List<DataType> arguments;
  private final Overflow overflow;

  /** Each task deserializes its own instance, so threads do not share it. */
  private transient @Nullable CallEvaluator evaluator;

  public CatalogFunction(TensorFunction function, List<DataType> arguments, Overflow overflow) {
    this.function = function;
    this.arguments = arguments;
    this.overflow = overflow;
  }

  public TensorFunction function() {
    return function;
  }

  public List<DataType> arguments() {
    return arguments;
  }

  public static Optional<UnboundFunction> named(String name) {
    return Arrays.stream(TensorFunction.values())
        .filter(function -> function.sqlName().equalsIgnoreCase(name))
        .<UnboundFunction>map(function -> new CatalogFunction(function, List.of(), Overflow.ALLOW))
        .findFirst();
  }

  @Override
  public BoundFunction bind(StructType given) {
    if (function == TensorFunction.LOAD) {
      throw InvalidDataException.invalidArgument(
          "tensor_load is a function of the session; call it without a catalog's name");
    }
    return new CatalogFunction(
        function,
        function.resolveArgumentTypes(
            Arrays.stream(given.fields()).map(field -> field.dataType()).toList()),
        overflow);
  }

  @Override
  public @Nullable Object produceResult(InternalRow input) {
    if (evaluator == null) {
      evaluator =
          new CallEvaluator(
              function,
              function.findTensorStructs(arguments),
              overflow,
              Collections.nCopies(arguments.size(), null));
    }
    return evaluator.evaluate(input, null);
  }

  @Override
  public DataType[] inputTypes() {
    return arguments.toArray(DataType[]::new);
  }

  @Override
  public DataType resultType() {
    return function.resultType();
  }

  @Override
  public String name() {
    return function.sqlName();
  }

  @Override
  public String description() {
    return function.usage();
  }

  /** Equal calls are computed once for a row. */
  @Override
  public boolean equals(Object other) {
    return other instanceof CatalogFunction call
        && function == call.function
        && arguments.equals(call.arguments)
        && overflow == call.overflow;
  }

  @Override
  public int hashCode() {
    return Objects.hash(function.name(), arguments);
  }

  @Override
  public String toString() {
    return name();
  }
}
