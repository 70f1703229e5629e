package io.tensorckpt.spark.internal.optimizer;

import io.tensorckpt.spark.internal.CatalystTrees;
import io.tensorckpt.spark.internal.SparkInternalApi;
import io.tensorckpt.spark.scan.TensorScan;
import io.tensorckpt.view.Columns;
import java.util.HashSet;
import java.util.Optional;
import java.util.Set;
import org.apache.spark.sql.catalyst.expressions.Alias;
import org.apache.spark.sql.catalyst.expressions.Attribute;
import org.apache.spark.sql.catalyst.expressions.ExprId;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.ToPrettyString;
import org.apache.spark.sql.catalyst.plans.logical.LeafNode;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.plans.logical.Project;
import org.apache.spark.sql.catalyst.rules.Rule;
import org.apache.spark.sql.execution.datasources.v2.DataSourceV2ScanRelation;
import scala.runtime.BoxedUnit;

/**
 * Speeds up {@code show()}. If {@code data} is only printed, the scan is replaced by one that reads
 * a prefix of each tensor. All printed tensor bytes are truncated.
 */
final class PreviewRule extends Rule<LogicalPlan> {
  /** Operators that access only the columns that their expressions reference. */
  private static final Set<String> PASS_THROUGH_OPERATORS =
      Set.of(
          "Filter",
          "GlobalLimit",
          "LocalLimit",
          "Offset",
          "Sort",
          "Join",
          "Repartition",
          "RepartitionByExpression",
          "Sample",
          "ReturnAnswer");

  @Override
  public LogicalPlan apply(LogicalPlan plan) {
    return SparkInternalApi.PREVIEW.callOrFallBack(() -> withPreviews(plan), () -> plan);
  }

  private static LogicalPlan withPreviews(LogicalPlan plan) {
    if (plan.find(PreviewRule::hasUntruncatedOutput).isEmpty()) {
      return plan;
    }
    Set<ExprId> dataColumns = new HashSet<>();
    plan.foreachUp(node -> {
      collectDataColumns(node, dataColumns);
      return BoxedUnit.UNIT;
    });
    return rewrite(plan, CatalystTrees.getOutputIds(plan), dataColumns);
  }

  private static boolean hasUntruncatedOutput(LogicalPlan node) {
    return node instanceof Project
        && CatalystTrees.listExpressions(node).stream()
            .anyMatch(expression ->
                CatalystTrees.exists(
                    expression,
                    child ->
                        child instanceof ToPrettyString text && !TruncateBinary.isApplied(text)));
  }

  private static void collectDataColumns(LogicalPlan node, Set<ExprId> found) {
    boolean isScan =
        node instanceof DataSourceV2ScanRelation source && source.scan() instanceof TensorScan;
    // Cached tensors, and those created from arrays, come from other leaf nodes.
    if (isScan || (node instanceof LeafNode && TruncateBinary.isTensorStruct(node.schema()))) {
      Optional.ofNullable(CatalystTrees.findColumnId(node, Columns.DATA)).ifPresent(found::add);
    }
    for (Expression expression : CatalystTrees.listExpressions(node)) {
      if (expression instanceof Alias alias && isOneOf(alias.child(), found)) {
        found.add(alias.exprId());
      }
    }
  }

  /** {@code required} holds the node's output columns whose actual values its ancestors use. */
  private static LogicalPlan rewrite(
      LogicalPlan node, Set<ExprId> required, Set<ExprId> dataColumns) {
    if (node instanceof DataSourceV2ScanRelation source
        && source.scan() instanceof TensorScan<?, ?> scan) {
      boolean dataNeeded =
          CatalystTrees.getOutputIds(node).stream()
              .anyMatch(id -> dataColumns.contains(id) && required.contains(id));
      return dataNeeded
          ? node
          : Rules.withScan(source, scan.toPreview(TruncateBinary.PREFIX_BYTES));
    }
    boolean isProject = node instanceof Project;
    if (!isProject && !PASS_THROUGH_OPERATORS.contains(node.getClass().getSimpleName())) {
      return node.mapChildren(
          child -> rewrite(child, CatalystTrees.getOutputIds(child), dataColumns));
    }
    Set<ExprId> childRequired = new HashSet<>(required);
    for (Expression expression : CatalystTrees.listExpressions(node)) {
      boolean isPassThrough =
          expression instanceof Attribute
              || (expression instanceof Alias alias
                  && alias.child() instanceof Attribute
                  && !required.contains(alias.exprId()));
      if (!isProject || !isPassThrough) {
        addReferences(expression, childRequired);
      }
    }
    LogicalPlan rewritten = node.mapChildren(child -> rewrite(child, childRequired, dataColumns));
    return (LogicalPlan)
        rewritten.mapExpressions(expression -> truncatePrintedData(expression, dataColumns));
  }

  private static void addReferences(Expression expression, Set<ExprId> references) {
    if (expression instanceof Attribute column) {
      references.add(column.exprId());
    } else if (!(expression instanceof ToPrettyString text && text.child() instanceof Attribute)) {
      CatalystTrees.listChildren(expression).forEach(child -> addReferences(child, references));
    }
  }

  private static Expression truncatePrintedData(Expression expression, Set<ExprId> dataColumns) {
    if (!(expression instanceof ToPrettyString text)) {
      return expression.mapChildren(child -> truncatePrintedData(child, dataColumns));
    }
    boolean isTensor =
        isOneOf(text.child(), dataColumns)
            || TruncateBinary.isTensorStruct(text.child().dataType());
    return isTensor && !TruncateBinary.isApplied(text) ? TruncateBinary.apply(text) : text;
  }

  private static boolean isOneOf(Expression expression, Set<ExprId> ids) {
    return expression instanceof Attribute column && ids.contains(column.exprId());
  }
}
