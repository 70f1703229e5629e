package io.tensorckpt.spark.internal.optimizer;

import io.tensorckpt.spark.internal.CatalystTrees;
import io.tensorckpt.spark.internal.SparkInternalApi;
import java.util.List;
import org.apache.spark.sql.catalyst.expressions.BinaryExpression;
import org.apache.spark.sql.catalyst.expressions.CreateArray;
import org.apache.spark.sql.catalyst.expressions.CreateNamedStruct;
import org.apache.spark.sql.catalyst.expressions.DivModLike;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.HigherOrderFunction;
import org.apache.spark.sql.catalyst.expressions.InputFileBlockLength;
import org.apache.spark.sql.catalyst.expressions.InputFileBlockStart;
import org.apache.spark.sql.catalyst.expressions.InputFileName;
import org.apache.spark.sql.catalyst.expressions.TryEval;
import org.apache.spark.sql.catalyst.expressions.UnaryExpression;
import org.apache.spark.sql.catalyst.expressions.aggregate.AggregateExpression;
import org.apache.spark.sql.catalyst.expressions.aggregate.AggregateFunction;
import org.apache.spark.sql.catalyst.expressions.aggregate.First;
import org.apache.spark.sql.catalyst.expressions.aggregate.MaxMinBy;
import org.apache.spark.sql.catalyst.plans.logical.Aggregate;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.plans.logical.Project;
import org.apache.spark.sql.catalyst.plans.logical.Sort;
import org.apache.spark.sql.catalyst.plans.logical.Subquery;
import org.apache.spark.sql.catalyst.plans.logical.UnaryNode;
import org.apache.spark.sql.catalyst.rules.Rule;

/**
 * Moves each {@code tensor_matmul} of a row's tensor and a shared weight out of its projection or
 * aggregate, into a {@link BatchEvaluator} below it. Only calls that every row evaluates are moved.
 */
final class BatchingRule extends Rule<LogicalPlan> {
  @Override
  public LogicalPlan apply(LogicalPlan plan) {
    // A subquery may yet be decorrelated, and a continuous stream must not wait for more rows.
    return SparkInternalApi.BATCHING.callOrFallBack(
        () -> plan instanceof Subquery || plan.isStreaming() ? plan : rewrite(plan), () -> plan);
  }

  private static LogicalPlan rewrite(LogicalPlan node) {
    List<Expression> roots = CatalystTrees.listExpressions(node);
    if (roots.stream().anyMatch(root -> CatalystTrees.exists(root, BatchingRule::readsInputFile))) {
      return node;
    }
    BatchPlanner planner = new BatchPlanner();
    if (node instanceof Aggregate) {
      for (AggregateExpression aggregate : CatalystTrees.listAggregates(node)) {
        if (aggregate.filter().isEmpty()) {
          collectProducts(aggregate.aggregateFunction(), planner);
        }
      }
    } else if (node instanceof Project project && !(project.child() instanceof Sort)) {
      // Above a sort, an operator would keep Spark from planning a top-k query.
      roots.forEach(root -> collectProducts(root, planner));
    }
    return (planner.isEmpty() ? node : planner.insertBelow(node, ((UnaryNode) node).child()))
        .mapChildren(BatchingRule::rewrite);
  }

  /** These give the scan's current file, which reading ahead would change. */
  private static boolean readsInputFile(Expression expression) {
    return expression instanceof InputFileName
        || expression instanceof InputFileBlockStart
        || expression instanceof InputFileBlockLength;
  }

  private static void collectProducts(Expression expression, BatchPlanner planner) {
    if (expression instanceof TensorCall call && call.isBatchable() && call.deterministic()) {
      planner.addProduct(call);
    } else {
      listUnconditionalChildren(expression).forEach(child -> collectProducts(child, planner));
    }
  }

  /** Returns the children that {@code expression} always evaluates, and whose errors it throws. */
  private static List<Expression> listUnconditionalChildren(Expression expression) {
    List<Expression> children = CatalystTrees.listChildren(expression);
    if (expression instanceof TensorCall
        || expression instanceof CreateNamedStruct
        || expression instanceof CreateArray) {
      return children;
    }
    // A null first child skips the others.
    boolean evaluatesFirstChild =
        expression instanceof UnaryExpression
            || expression instanceof BinaryExpression
            || expression instanceof HigherOrderFunction
            || expression instanceof AggregateFunction;
    boolean isConditional =
        expression instanceof TryEval
            || expression instanceof First
            || expression instanceof MaxMinBy
            // A division evaluates its divisor first.
            || (expression instanceof DivModLike && !children.get(1).foldable());
    return evaluatesFirstChild && !isConditional && !children.isEmpty()
        ? children.subList(0, 1)
        : List.of();
  }
}
