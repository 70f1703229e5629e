package io.tensorckpt.spark.internal.optimizer;

import io.tensorckpt.spark.internal.CatalystTrees;
import io.tensorckpt.spark.internal.ScalaLists;
import java.util.ArrayList;
import java.util.List;
import org.apache.spark.sql.catalyst.expressions.Alias;
import org.apache.spark.sql.catalyst.expressions.Attribute;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.GetStructField;
import org.apache.spark.sql.catalyst.expressions.NamedExpression;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.plans.logical.Project;
import scala.Option;

/** Builds projections and their columns, whose constructors take a {@code Seq}. */
final class Projections {
  private Projections() {}

  static LogicalPlan createProject(List<? extends Expression> columns, LogicalPlan child) {
    return CatalystTrees.construct(Project.class, columns, child);
  }

  /** Returns a projection over {@code child} of the output of {@code base}, then {@code added}. */
  static LogicalPlan appendColumns(
      LogicalPlan base, List<? extends Expression> added, LogicalPlan child) {
    List<Expression> columns = new ArrayList<>(listOutput(base));
    columns.addAll(added);
    return createProject(columns, child);
  }

  static Alias createAlias(Expression value, String name) {
    return CatalystTrees.construct(
        Alias.class,
        value,
        name,
        NamedExpression.newExprId(),
        List.of(),
        Option.empty(),
        List.of());
  }

  /** Returns {@code value} with the name, identifier and metadata of {@code column}. */
  static Alias redefineColumn(Attribute column, Expression value) {
    return CatalystTrees.construct(
        Alias.class,
        value,
        column.name(),
        column.exprId(),
        List.of(),
        Option.apply(column.metadata()),
        List.of());
  }

  static Expression getField(Expression struct, int index) {
    return new GetStructField(struct, index, Option.empty());
  }

  /** Unlike {@code outputSet}, the result keeps a column that is repeated. */
  static List<Attribute> listOutput(LogicalPlan node) {
    try {
      return ScalaLists.toJava(LogicalPlan.class.getMethod("output").invoke(node));
    } catch (ReflectiveOperationException e) {
      throw new LinkageError("this Spark has no LogicalPlan.output", e);
    }
  }
}
