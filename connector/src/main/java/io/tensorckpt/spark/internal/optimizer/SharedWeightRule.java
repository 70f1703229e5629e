package io.tensorckpt.spark.internal.optimizer;

import io.tensorckpt.spark.function.TensorFunction;
import io.tensorckpt.spark.internal.CatalystTrees;
import io.tensorckpt.spark.internal.SparkInternalApi;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.apache.spark.sql.catalyst.expressions.Alias;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.Literal;
import org.apache.spark.sql.catalyst.expressions.PythonUDAF;
import org.apache.spark.sql.catalyst.optimizer.ColumnPruning;
import org.apache.spark.sql.catalyst.plans.logical.Aggregate;
import org.apache.spark.sql.catalyst.plans.logical.Filter;
import org.apache.spark.sql.catalyst.plans.logical.Generate;
import org.apache.spark.sql.catalyst.plans.logical.Join;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.plans.logical.Project;
import org.apache.spark.sql.catalyst.plans.logical.Subquery;
import org.apache.spark.sql.catalyst.plans.logical.UnaryNode;
import org.apache.spark.sql.catalyst.rules.Rule;
import org.apache.spark.sql.internal.SQLConf;

/**
 * Makes a constant of each tensor argument that comes from a broadcast join, a scalar subquery or a
 * literal, so that it is not copied and packed for each row. See {@link InternTensor}.
 */
final class SharedWeightRule extends Rule<LogicalPlan> {
  private static final String BYPASS_PARTIAL_KEY = "spark.sql.execution.bypassPartialAggregation";

  @Override
  @SuppressWarnings("ReferenceEquality") // Spark returns the same node if nothing changed.
  public LogicalPlan apply(LogicalPlan plan) {
    return SparkInternalApi.SHARED_WEIGHTS.callOrFallBack(
        () -> {
          // A subquery may yet become a join, which could put a shuffle above a handle.
          LogicalPlan rewritten = plan instanceof Subquery ? plan : rewrite(plan);
          return rewritten == plan ? plan : ColumnPruning.apply(rewritten);
        },
        () -> plan);
  }

  private static LogicalPlan rewrite(LogicalPlan original) {
    LogicalPlan node = original.mapChildren(SharedWeightRule::rewrite);
    if (!(node instanceof Project
        || node instanceof Aggregate
        || node instanceof Filter
        || node instanceof Generate
        || node instanceof Join)) {
      return node;
    }
    Map<Expression, Boolean> tensors = new LinkedHashMap<>();
    // Outside its aggregate functions, an aggregate can refer only to its grouping keys.
    List<? extends Expression> roots =
        node instanceof Aggregate
            ? CatalystTrees.listAggregates(node)
            : CatalystTrees.listExpressions(node);
    roots.forEach(root -> collectTensors(root, false, tensors));
    // Weights come first: each rewrite decides which side of its join is broadcast.
    List<Expression> candidates = new ArrayList<>(tensors.keySet());
    candidates.sort(Comparator.comparing(tensor -> !Boolean.TRUE.equals(tensors.get(tensor))));

    Map<Expression, Expression> replacements = new HashMap<>();
    List<Alias> handles = new ArrayList<>();
    boolean internsInline = node instanceof Join || isShuffledBeforeEvaluation(node);
    LogicalPlan source = node instanceof Join ? node : ((UnaryNode) node).child();
    for (Expression tensor : candidates) {
      if (tensor.references().isEmpty()) {
        replacements.put(tensor, InternTensor.of(tensor));
        continue;
      }
      BroadcastExport export =
          BroadcastExport.find(source, tensor, Boolean.TRUE.equals(tensors.get(tensor)));
      if (export == null) {
        continue;
      }
      source = export.plan();
      Expression interned = InternTensor.of(export.tensor(), export.digest());
      if (internsInline) {
        replacements.put(tensor, interned);
      } else {
        Alias handle = Projections.createAlias(interned, "handle");
        handles.add(handle);
        replacements.put(tensor, handle.toAttribute());
      }
    }
    return replacements.isEmpty() ? node : rebuild(node, source, handles, replacements);
  }

  /**
   * Returns whether {@code node} is an aggregate without a partial phase. A handle from the task
   * before its shuffle would be invalid in the task that evaluates the arguments.
   */
  private static boolean isShuffledBeforeEvaluation(LogicalPlan node) {
    return node instanceof Aggregate
        && (Boolean.parseBoolean(SQLConf.get().getConfString(BYPASS_PARTIAL_KEY, "false").trim())
            || CatalystTrees.listAggregates(node).stream()
                .anyMatch(aggregate -> aggregate.aggregateFunction() instanceof PythonUDAF));
  }

  /**
   * Handles get a projection of their own, which joins the code that is generated for the join even
   * if {@code node} is interpreted. No shuffle can come between that projection and {@code node}.
   */
  private static LogicalPlan rebuild(
      LogicalPlan node,
      LogicalPlan source,
      List<Alias> handles,
      Map<Expression, Expression> replacements) {
    LogicalPlan consumer =
        node instanceof Join
            ? source
            : node.mapChildren(child ->
                handles.isEmpty() ? source : Projections.appendColumns(child, handles, source));
    LogicalPlan result =
        (LogicalPlan)
            consumer.mapExpressions(root ->
                node instanceof Aggregate
                    ? CatalystTrees.mapAggregates(
                        root, aggregate -> replaceTensors(aggregate, replacements))
                    : replaceTensors(root, replacements));
    return result.outputSet().size() == node.outputSet().size()
        ? result
        : Projections.createProject(Projections.listOutput(node), result);
  }

  /**
   * @param isWeight whether {@code expression} is within an argument other than a call's first
   * @param tensors receives the tensor arguments that select columns, and whether each is a weight
   */
  private static void collectTensors(
      Expression expression, boolean isWeight, Map<Expression, Boolean> tensors) {
    List<Expression> children = CatalystTrees.listChildren(expression);
    for (int i = 0; i < children.size(); i++) {
      Expression child = children.get(i);
      if (expression instanceof TensorCall call) {
        if (call.takesTensorBytes(i)
            && (BroadcastExport.isColumnTensor(child) || isLiteralFactor(call, child))) {
          tensors.merge(child, isWeight || i > 0, Boolean::logicalOr);
        }
        collectTensors(child, isWeight || i > 0, tensors);
      } else {
        collectTensors(child, isWeight, tensors);
      }
    }
  }

  /** Other functions do not pack an operand, so a literal costs them nothing. */
  private static boolean isLiteralFactor(TensorCall call, Expression argument) {
    return argument instanceof Literal literal
        && literal.value() != null
        && (call.function() == TensorFunction.MATMUL || call.function() == TensorFunction.CONV);
  }

  private static Expression replaceTensors(
      Expression expression, Map<Expression, Expression> replacements) {
    if (!(expression instanceof TensorCall call)) {
      return expression.mapChildren(child -> replaceTensors(child, replacements));
    }
    List<Expression> arguments = call.arguments();
    for (int i = 0; i < arguments.size(); i++) {
      Expression replacement = call.takesTensorBytes(i) ? replacements.get(arguments.get(i)) : null;
      arguments.set(
          i, replacement == null ? replaceTensors(arguments.get(i), replacements) : replacement);
    }
    return call.withArguments(CallExpression.toSeq(arguments))
        .withDescribed(replacements::containsValue);
  }
}
