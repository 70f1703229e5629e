package io.tensorckpt.spark.internal.optimizer;

import io.tensorckpt.spark.function.TensorFunction;
import io.tensorckpt.spark.internal.ScalaLists;
import io.tensorckpt.spark.table.TensorTable;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.WeakHashMap;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.catalyst.FunctionIdentifier;
import org.apache.spark.sql.catalyst.analysis.FunctionRegistry;
import org.apache.spark.sql.catalyst.analysis.FunctionRegistryBase;
import org.apache.spark.sql.catalyst.analysis.TableFunctionRegistry;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.ExpressionInfo;
import scala.Function1;
import scala.runtime.AbstractFunction1;

/**
 * Registers the {@code tensor_} functions in a session. Scala's {@code Seq} is a different class in
 * Spark 3.5 and 4, so methods with one in their signature are called by reflection.
 */
final class FunctionRegistration {
  private static final String SOURCE = "java_udf";
  private static final Set<FunctionRegistryBase<?>> REGISTERED =
      Collections.newSetFromMap(new WeakHashMap<>());

  private FunctionRegistration() {}

  /** Idempotent. A user's function with the same name is not replaced. */
  static boolean register(SparkSession session) {
    FunctionRegistry registry = session.sessionState().functionRegistry();
    synchronized (REGISTERED) {
      if (REGISTERED.add(registry)) {
        registerMissing(registry);
      }
    }
    return true;
  }

  /** Idempotent. */
  @SuppressWarnings({"unchecked", "rawtypes"})
  static boolean registerTableFunction(SparkSession session) {
    TableFunctionRegistry registry = session.sessionState().tableFunctionRegistry();
    synchronized (REGISTERED) {
      if (REGISTERED.add(registry)
          && !getIdentifiersByName(registry).containsKey(TensorTable.FORMAT)) {
        registry.createOrReplaceTempFunction(
            TensorTable.FORMAT, (Function1) new TableFunction(), SOURCE);
      }
    }
    return true;
  }

  @SuppressWarnings({"unchecked", "rawtypes"})
  private static void registerMissing(FunctionRegistry registry) {
    Set<String> existingNames = getIdentifiersByName(registry).keySet();
    List<TensorFunction> missing = new ArrayList<>(List.of(TensorFunction.values()));
    missing.removeIf(function -> existingNames.contains(function.sqlName()));
    for (TensorFunction function : missing) {
      registry.createOrReplaceTempFunction(
          function.sqlName(), (Function1) new Builder(function), SOURCE);
    }
    // Spark versions qualify temporary functions differently. Look up the identifiers that Spark
    // chose, and register the usage text under them.
    Map<String, FunctionIdentifier> identifiers = getIdentifiersByName(registry);
    for (TensorFunction function : missing) {
      // Drop the function first, or Spark warns that it was replaced.
      registry.dropFunction(identifiers.get(function.sqlName()));
      registry.registerFunction(
          identifiers.get(function.sqlName()),
          createExpressionInfo(function),
          (Function1) new Builder(function));
    }
  }

  private static ExpressionInfo createExpressionInfo(TensorFunction function) {
    String usage = function.usage();
    return new ExpressionInfo(
        FunctionRegistration.class.getName(),
        null,
        function.sqlName(),
        usage,
        "",
        "",
        "",
        "",
        "",
        "",
        SOURCE);
  }

  private static Map<String, FunctionIdentifier> getIdentifiersByName(
      FunctionRegistryBase<?> registry) {
    Map<String, FunctionIdentifier> byName = new HashMap<>();
    for (FunctionIdentifier identifier : listFunctions(registry)) {
      // A persistent function with the same name does not conflict.
      if (identifier.database().isEmpty() || identifier.catalog().contains("system")) {
        byName.put(identifier.funcName(), identifier);
      }
    }
    return byName;
  }

  private static List<FunctionIdentifier> listFunctions(FunctionRegistryBase<?> registry) {
    try {
      return ScalaLists.toJava(
          FunctionRegistryBase.class.getMethod("listFunction").invoke(registry));
    } catch (ReflectiveOperationException e) {
      throw new LinkageError("tensorckpt's functions do not work on this Spark", e);
    }
  }

  private static final class Builder extends AbstractFunction1<Object, Expression> {
    private final TensorFunction function;

    Builder(TensorFunction function) {
      this.function = function;
    }

    @Override
    public Expression apply(Object arguments) {
      return TensorCall.of(function, ScalaLists.toJava(arguments));
    }
  }
}
