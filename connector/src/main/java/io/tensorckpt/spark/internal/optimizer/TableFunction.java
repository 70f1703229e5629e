package io.tensorckpt.spark.internal.optimizer;

import io.tensorckpt.option.Option;
import io.tensorckpt.spark.internal.ScalaLists;
import io.tensorckpt.spark.table.TensorTable;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.util.MapData;
import org.apache.spark.sql.execution.datasources.v2.DataSourceV2Relation;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.DataTypes;
import org.apache.spark.sql.types.MapType;
import org.apache.spark.sql.types.StringType;
import org.apache.spark.unsafe.types.UTF8String;
import scala.runtime.AbstractFunction1;

/** Resolves the table-valued function {@code tensorckpt(view, path[, options])}. */
final class TableFunction extends AbstractFunction1<Object, LogicalPlan> {
  private static final String USAGE =
      "call tensorckpt(view, path[, map(option, value, ...)]) with constant arguments, as in"
          + " tensorckpt('diff', 'new', map('base', 'old'))";

  @Override
  public LogicalPlan apply(Object scalaArguments) {
    List<Expression> arguments = ScalaLists.toJava(scalaArguments);
    Map<String, String> options = new TreeMap<>(String.CASE_INSENSITIVE_ORDER);
    int stringCount = arguments.size();
    if (stringCount > 1 && arguments.get(stringCount - 1).dataType() instanceof MapType type) {
      addOptions(arguments.get(--stringCount), type, options);
    }
    if (stringCount < 1 || stringCount > 2) {
      throw new IllegalArgumentException(USAGE);
    }
    List<String> keys = List.of(Option.VIEW.key(), Option.PATH.key());
    for (int i = 0; i < stringCount; i++) {
      DataType type = arguments.get(i).dataType();
      if (!(type instanceof StringType || type.equals(DataTypes.NullType))) {
        throw new IllegalArgumentException(USAGE);
      }
      if (evaluateConstant(arguments.get(i)) instanceof UTF8String text) {
        options.put(keys.get(i), text.toString());
      }
    }
    return createRelation(options);
  }

  /** The relation has no options of its own, so that no plan prints a credential. */
  static LogicalPlan createRelation(Map<String, String> options) {
    return DataSourceV2Relation.create(
        new TensorTable(options), scala.Option.empty(), scala.Option.empty());
  }

  private static void addOptions(Expression map, MapType type, Map<String, String> options) {
    if (evaluateConstant(map) instanceof MapData entries) {
      for (int i = 0; i < entries.numElements(); i++) {
        if (!entries.valueArray().isNullAt(i)) {
          options.put(
              entries.keyArray().get(i, type.keyType()).toString(),
              entries.valueArray().get(i, type.valueType()).toString());
        }
      }
    }
  }

  private static Object evaluateConstant(Expression argument) {
    if (!argument.foldable()) {
      throw new IllegalArgumentException(USAGE);
    }
    return argument.eval(InternalRow.empty());
  }
}
