package io.tensorckpt.spark.internal.optimizer;

import io.tensorckpt.spark.internal.CatalystTrees;
import io.tensorckpt.spark.internal.SparkInternalApi;
import io.tensorckpt.spark.scan.TensorScan;
import io.tensorckpt.view.Columns;
import java.util.Arrays;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import org.apache.spark.sql.catalyst.expressions.Alias;
import org.apache.spark.sql.catalyst.expressions.Attribute;
import org.apache.spark.sql.catalyst.expressions.CreateNamedStruct;
import org.apache.spark.sql.catalyst.expressions.ExprId;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.GetStructField;
import org.apache.spark.sql.catalyst.plans.logical.Aggregate;
import org.apache.spark.sql.catalyst.plans.logical.Filter;
import org.apache.spark.sql.catalyst.plans.logical.Generate;
import org.apache.spark.sql.catalyst.plans.logical.Join;
import org.apache.spark.sql.catalyst.plans.logical.JoinHint;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.plans.logical.Project;
import org.apache.spark.sql.catalyst.rules.Rule;
import org.apache.spark.sql.execution.datasources.v2.DataSourceV2ScanRelation;
import org.apache.spark.sql.types.StructType;
import org.jspecify.annotations.Nullable;

/**
 * Lets the {@code tensor_} functions read stored tensors directly. If {@code data} is used only in
 * their tensor arguments, the scan is replaced by one that returns descriptors instead of bytes.
 *
 * <p>A <em>descriptor column</em> is such a {@code data} column, or a struct with it as a field.
 */
final class DescriptorPushdownRule extends Rule<LogicalPlan> {
  /** A serialized descriptor is about 1 kB. */
  private static final int MAX_BROADCAST_ROWS = 20_000;

  @Override
  public LogicalPlan apply(LogicalPlan plan) {
    return SparkInternalApi.OPERANDS.callOrFallBack(
        () ->
            plan.find(DescriptorPushdownRule::hasTensorCall).isEmpty()
                ? plan
                : rewrite(plan, CatalystTrees.getOutputIds(plan), new HashSet<>(), false),
        () -> plan);
  }

  private static boolean hasTensorCall(LogicalPlan node) {
    return CatalystTrees.listExpressions(node).stream()
        .anyMatch(candidate -> CatalystTrees.exists(candidate, TensorCall.class::isInstance));
  }

  /**
   * @param required the node's output columns whose actual bytes its ancestors use
   * @param descriptorColumns receives the node's output columns that now hold descriptors
   * @param isBroadcast whether the node is below the broadcast side of a join
   */
  private static LogicalPlan rewrite(
      LogicalPlan node, Set<ExprId> required, Set<ExprId> descriptorColumns, boolean isBroadcast) {
    if (node instanceof DataSourceV2ScanRelation source
        && source.scan() instanceof TensorScan<?, ?> scan) {
      ExprId data = CatalystTrees.findColumnId(node, Columns.DATA);
      TensorScan<?, ?> newScan =
          data == null || required.contains(data) ? scan : scan.toDescriptors(isBroadcast);
      if (data != null && newScan.returnsDescriptors()) {
        descriptorColumns.add(data);
      }
      return Rules.withScan(source, newScan);
    } else if (node instanceof Join join && canBroadcast(join, required)) {
      return rewrite(
          BroadcastJoins.withBroadcastHint(join, join.right()),
          required,
          descriptorColumns,
          isBroadcast);
    }
    if (!streamsRows(node) && !(node instanceof Aggregate) && !(node instanceof Generate)) {
      return node.mapChildren(
          child -> rewrite(child, CatalystTrees.getOutputIds(child), new HashSet<>(), false));
    }
    Set<ExprId> references =
        collectRequiredColumns(
            node, streamsRows(node) ? required : CatalystTrees.getOutputIds(node));
    Set<ExprId> childDescriptorColumns = new HashSet<>();
    LogicalPlan rewritten =
        node.mapChildren(child ->
            rewrite(
                child,
                references,
                childDescriptorColumns,
                node instanceof Join join ? isBroadcastSide(join, child) : isBroadcast));
    descriptorColumns.addAll(childDescriptorColumns);
    for (Expression expression : CatalystTrees.listExpressions(node)) {
      if (expression instanceof Alias alias
          && holdsDescriptor(alias.child(), childDescriptorColumns)) {
        descriptorColumns.add(alias.exprId());
      }
    }
    return (LogicalPlan)
        rewritten.mapExpressions(
            expression -> markDescriptorArguments(expression, childDescriptorColumns));
  }

  /** Returns the child columns whose actual bytes are used. */
  private static Set<ExprId> collectRequiredColumns(LogicalPlan node, Set<ExprId> required) {
    Set<ExprId> references = new HashSet<>(required);
    for (Expression expression : CatalystTrees.listExpressions(node)) {
      if (!(node instanceof Project)) {
        addReferences(expression, references);
      } else if (expression instanceof Alias alias && !required.contains(alias.exprId())) {
        addReferencesExceptData(alias.child(), references);
      } else if (!(expression instanceof Attribute)) {
        addReferences(expression, references);
      }
    }
    return references;
  }

  /** Two models can be joined without a shuffle if the right side holds only descriptors. */
  private static boolean canBroadcast(Join join, Set<ExprId> required) {
    if (streamsRows(join)
        || !join.hint().equals(JoinHint.NONE())
        || !BroadcastJoins.canBuild(join, join.right())
        || join.right().find(node -> !isSmallAsDescriptors(node)).isDefined()) {
      return false;
    }
    Set<ExprId> descriptorColumns = new HashSet<>();
    rewrite(join.right(), collectRequiredColumns(join, required), descriptorColumns, false);
    return !descriptorColumns.isEmpty();
  }

  private static boolean isSmallAsDescriptors(LogicalPlan node) {
    return node instanceof DataSourceV2ScanRelation source
        ? source.scan() instanceof TensorScan<?, ?> scan
            && !scan.isPlannedByTasks()
            && scan.findTensorRows().filter(rows -> rows.size() <= MAX_BROADCAST_ROWS).isPresent()
        : (node instanceof Project || node instanceof Filter) && !hasTensorCall(node);
  }

  /** Excludes shuffles: Spark would estimate the rows as small, and coalesce them into one task. */
  private static boolean streamsRows(LogicalPlan node) {
    return node instanceof Project
        || node instanceof Filter
        || (node instanceof Join join
            && (isBroadcastSide(join, join.left()) || isBroadcastSide(join, join.right())));
  }

  private static boolean isBroadcastSide(Join join, LogicalPlan side) {
    return BroadcastJoins.hasBroadcastHint(join, side) || BroadcastJoins.isBelowThreshold(side);
  }

  private static void addReferences(Expression expression, Set<ExprId> references) {
    if (expression instanceof Attribute column) {
      references.add(column.exprId());
    } else if (expression instanceof TensorCall) {
      // Only a tensor argument can be a struct.
      CatalystTrees.listChildren(expression)
          .forEach(argument -> {
            if (argument.dataType() instanceof StructType) {
              addReferencesExceptData(argument, references);
            } else {
              addReferences(argument, references);
            }
          });
    } else if (expression instanceof GetStructField field
        && !isData(field.childSchema().fieldNames()[field.ordinal()])) {
      addReferencesExceptData(field.child(), references);
    } else {
      CatalystTrees.listChildren(expression).forEach(child -> addReferences(child, references));
    }
  }

  private static void addReferencesExceptData(Expression expression, Set<ExprId> references) {
    if (findDataColumn(expression) == null) {
      addReferences(expression, references);
    } else if (expression instanceof CreateNamedStruct struct) {
      List<Expression> others = CatalystTrees.listChildren(struct);
      others.remove(findDataChildIndex(struct));
      others.forEach(other -> addReferences(other, references));
    }
  }

  private static @Nullable Attribute findDataColumn(Expression expression) {
    if (expression instanceof CreateNamedStruct struct && findDataChildIndex(struct) >= 0) {
      return CatalystTrees.listChildren(struct).get(findDataChildIndex(struct))
              instanceof Attribute data
          ? data
          : null;
    }
    return expression instanceof Attribute column ? column : null;
  }

  /**
   * Returns the child index of {@code data}, or a negative value. Children alternate name and
   * value.
   */
  private static int findDataChildIndex(CreateNamedStruct struct) {
    int field =
        Arrays.stream(struct.dataType().fieldNames())
            .map(DescriptorPushdownRule::isData)
            .toList()
            .indexOf(true);
    return 2 * field + 1;
  }

  private static boolean isData(String name) {
    return name.equalsIgnoreCase(Columns.DATA);
  }

  private static boolean holdsDescriptor(Expression expression, Set<ExprId> descriptorColumns) {
    Attribute column = findDataColumn(expression);
    return column != null && descriptorColumns.contains(column.exprId());
  }

  private static Expression markDescriptorArguments(
      Expression expression, Set<ExprId> descriptorColumns) {
    Expression inner =
        expression.mapChildren(child -> markDescriptorArguments(child, descriptorColumns));
    return inner instanceof TensorCall call
        ? call.withDescribed(argument -> holdsDescriptor(argument, descriptorColumns))
        : inner;
  }
}
