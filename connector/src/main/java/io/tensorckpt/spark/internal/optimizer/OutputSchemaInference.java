package io.tensorckpt.spark.internal.optimizer;

import io.tensorckpt.spark.function.TensorStruct;
import io.tensorckpt.spark.internal.CatalystTrees;
import io.tensorckpt.spark.internal.SparkInternalApi;
import io.tensorckpt.spark.scan.TensorScan;
import io.tensorckpt.view.Columns;
import java.util.List;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.catalyst.expressions.CreateNamedStruct;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.GetStructField;
import org.apache.spark.sql.catalyst.expressions.Literal;
import org.apache.spark.sql.catalyst.expressions.UserDefinedExpression;
import org.apache.spark.sql.catalyst.plans.logical.Filter;
import org.apache.spark.sql.catalyst.plans.logical.Join;
import org.apache.spark.sql.catalyst.plans.logical.LocalRelation;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.plans.logical.Project;
import org.apache.spark.sql.catalyst.plans.logical.Union;
import org.apache.spark.sql.execution.QueryExecution;
import org.apache.spark.sql.execution.datasources.v2.DataSourceV2ScanRelation;
import org.apache.spark.sql.types.BinaryType;
import org.apache.spark.sql.types.DataTypes;
import org.apache.spark.sql.types.StructType;
import org.jspecify.annotations.Nullable;

/** Infers the names, dtypes and shapes of a frame's rows, without reading or computing a tensor. */
public final class OutputSchemaInference {
  private OutputSchemaInference() {}

  /** The rows of a frame that has no {@code data}, as cells; empty if that would read values. */
  public static List<@Nullable Object[]> of(Dataset<Row> frame) {
    return SparkInternalApi.WRITE_PLAN.callOrFallBack(() -> collectRows(frame), List::of);
  }

  private static List<@Nullable Object[]> collectRows(Dataset<Row> frame) {
    QueryExecution query =
        WrittenFrame.createQuery(frame, withTypesOnly(frame.queryExecution().analyzed()));
    return query.optimizedPlan().find(node -> !isCheap(node)).isDefined()
        ? List.of()
        : WrittenFrame.toCells(query).collect();
  }

  private static LogicalPlan withTypesOnly(LogicalPlan node) {
    return (LogicalPlan)
        node.mapChildren(OutputSchemaInference::withTypesOnly)
            .mapExpressions(OutputSchemaInference::withTypesOnly);
  }

  private static Expression withTypesOnly(Expression expression) {
    Expression inner = expression.mapChildren(OutputSchemaInference::withTypesOnly);
    return inner instanceof TensorCall call && call.function().hasResultType()
        ? call.typeOnly().mapChildren(OutputSchemaInference::withoutData)
        : inner;
  }

  /** A tensor of the same type and no bytes, so that Spark prunes what would have made them. */
  private static Expression withoutData(Expression argument) {
    if (!(argument.dataType() instanceof StructType)
        || CatalystTrees.exists(argument, TensorCall.class::isInstance)) {
      return argument;
    }
    TensorStruct fields = TensorStruct.of(argument.dataType());
    return CatalystTrees.construct(
        CreateNamedStruct.class,
        List.of(
            CatalystTrees.createStringLiteral("dtype"),
                new GetStructField(argument, fields.dtype(), scala.Option.empty()),
            CatalystTrees.createStringLiteral("shape"),
                new GetStructField(argument, fields.shape(), scala.Option.empty()),
            CatalystTrees.createStringLiteral(Columns.DATA),
                new Literal(new byte[0], DataTypes.BinaryType)));
  }

  private static boolean isCheap(LogicalPlan node) {
    if (node instanceof DataSourceV2ScanRelation source) {
      return source.scan() instanceof TensorScan<?, ?> scan && !scan.readsValues();
    }
    return (node instanceof Project
            || node instanceof Filter
            || node instanceof Join
            || node instanceof Union
            || node instanceof LocalRelation)
        && CatalystTrees.listExpressions(node).stream()
            .noneMatch(expression ->
                CatalystTrees.exists(expression, OutputSchemaInference::requiresData));
  }

  /** Returns whether {@code expression} may read values, or is not deterministic. */
  private static boolean requiresData(Expression expression) {
    return !expression.deterministic()
        || expression instanceof UserDefinedExpression
        || (expression instanceof TensorCall call && !call.isTypeOnly())
        || (expression instanceof GetStructField field && field.dataType() instanceof BinaryType);
  }
}
