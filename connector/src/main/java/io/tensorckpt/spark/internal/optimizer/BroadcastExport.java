package io.tensorckpt.spark.internal.optimizer;

import io.tensorckpt.spark.function.TensorStruct;
import io.tensorckpt.spark.internal.CatalystTrees;
import java.util.ArrayList;
import java.util.List;
import org.apache.spark.sql.catalyst.expressions.Alias;
import org.apache.spark.sql.catalyst.expressions.Attribute;
import org.apache.spark.sql.catalyst.expressions.CreateNamedStruct;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.GetStructField;
import org.apache.spark.sql.catalyst.expressions.Literal;
import org.apache.spark.sql.catalyst.expressions.ScalarSubquery;
import org.apache.spark.sql.catalyst.expressions.Sha2;
import org.apache.spark.sql.catalyst.expressions.UnsafeRow;
import org.apache.spark.sql.catalyst.plans.logical.Filter;
import org.apache.spark.sql.catalyst.plans.logical.Join;
import org.apache.spark.sql.catalyst.plans.logical.JoinHint;
import org.apache.spark.sql.catalyst.plans.logical.LeafNode;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.plans.logical.Project;
import org.apache.spark.sql.types.DataTypes;
import org.jspecify.annotations.Nullable;

/**
 * A plan with two more columns, which the broadcast side of one of its joins computes: a tensor as
 * one struct, which generated code passes on without a copy, and the SHA-256 of its data.
 */
record BroadcastExport(LogicalPlan plan, Attribute tensor, Attribute digest) {
  /**
   * Returns null unless {@code tensor}, an expression over the output of {@code node}, comes from
   * one broadcast side.
   *
   * @param isWeight whether to broadcast its side, if that is stored, even if the other one is
   *     estimated to be smaller
   */
  static @Nullable BroadcastExport find(LogicalPlan node, Expression tensor, boolean isWeight) {
    if (!isColumnTensor(tensor) || tensor.references().isEmpty()) {
      return null;
    } else if (node instanceof Join join) {
      return findInJoin(join, tensor, isWeight);
    } else if (node instanceof Filter filter) {
      BroadcastExport export = find(filter.child(), tensor, isWeight);
      return export == null ? null : export.withPlan(node.mapChildren(child -> export.plan));
    } else if (node instanceof Project project) {
      List<Expression> columns = new ArrayList<>(CatalystTrees.listExpressions(node));
      BroadcastExport export = find(project.child(), inlineAliases(tensor, columns), isWeight);
      if (export != null) {
        columns.add(export.tensor);
        columns.add(export.digest);
        return export.withPlan(Projections.createProject(columns, export.plan));
      }
    }
    return null;
  }

  /**
   * Returns whether {@code tensor} only selects existing values. It then cannot fail, and its data
   * is null wherever an outer join has no match.
   */
  static boolean isColumnTensor(Expression tensor) {
    if (!(tensor instanceof CreateNamedStruct)) {
      return isColumnOrField(tensor);
    }
    // The children alternate name and value.
    List<Expression> children = CatalystTrees.listChildren(tensor);
    return isColumnOrField(children.get(2 * TensorStruct.of(tensor.dataType()).data() + 1))
        && children.stream().allMatch(child -> child instanceof Literal || isColumnOrField(child));
  }

  private static boolean isColumnOrField(Expression expression) {
    return expression instanceof GetStructField field
        ? isColumnOrField(field.child())
        : expression instanceof Attribute || expression instanceof ScalarSubquery;
  }

  private static Expression inlineAliases(Expression expression, List<Expression> columns) {
    if (expression instanceof Attribute reference) {
      for (Expression column : columns) {
        if (column instanceof Alias alias && alias.exprId().equals(reference.exprId())) {
          return alias.child();
        }
      }
    }
    return expression.mapChildren(child -> inlineAliases(child, columns));
  }

  private static @Nullable BroadcastExport findInJoin(
      Join join, Expression tensor, boolean isWeight) {
    boolean isLeft = tensor.references().subsetOf(join.left().outputSet());
    LogicalPlan side = isLeft ? join.left() : join.right();
    if (!tensor.references().subsetOf(side.outputSet())
        || CatalystTrees.exists(tensor, ScalarSubquery.class::isInstance)
        // A semi join outputs only its left side.
        || !side.outputSet().subsetOf(join.outputSet())
        // A join of two streams stores its rows, in a schema that must not change.
        || (join.left().isStreaming() && join.right().isStreaming())) {
      return null;
    }
    // A small side may itself be a join, of which only a part is the weight.
    BroadcastExport nested = find(side, tensor, isWeight);
    if (nested != null) {
      return nested.asSideOf(join, isLeft);
    } else if (!isBroadcast(join, side, isWeight)) {
      return null;
    }
    Expression data = Projections.getField(tensor, TensorStruct.of(tensor.dataType()).data());
    Alias struct = Projections.createAlias(tensor, "weight");
    Alias digest =
        Projections.createAlias(new Sha2(data, new Literal(256, DataTypes.IntegerType)), "digest");
    // The added columns change the size estimate, so a hint keeps the broadcast.
    return new BroadcastExport(
            Projections.appendColumns(side, List.of(struct, digest), side),
            struct.toAttribute(),
            digest.toAttribute())
        .asSideOf((Join) BroadcastJoins.withBroadcastHint(join, side), isLeft);
  }

  private static boolean isBroadcast(Join join, LogicalPlan side, boolean isWeight) {
    if (!BroadcastJoins.canBuild(join, side) || side.isStreaming()) {
      return false;
    }
    LogicalPlan other = BroadcastJoins.isLeft(join, side) ? join.right() : join.left();
    return BroadcastJoins.hasBroadcastHint(join, side)
        || (join.hint().equals(JoinHint.NONE())
            && BroadcastJoins.isBelowThreshold(side)
            && (!BroadcastJoins.canBuild(join, other)
                || BroadcastJoins.estimateBytes(side) <= BroadcastJoins.estimateBytes(other)
                // Without a condition, each row of either side recurs.
                || ((isWeight || join.condition().isEmpty()) && hasReliableEstimate(side))));
  }

  /**
   * Returns whether {@code node} only selects stored values. Spark estimates a computed tensor at
   * about 100 bytes, so a broadcast of computed tensors could exhaust the driver's heap.
   */
  private static boolean hasReliableEstimate(LogicalPlan node) {
    if (node instanceof Project project) {
      return CatalystTrees.listExpressions(node).stream().allMatch(BroadcastExport::isStoredOrFixed)
          && hasReliableEstimate(project.child());
    }
    return node instanceof Filter filter
        ? hasReliableEstimate(filter.child())
        : node instanceof LeafNode;
  }

  private static boolean isStoredOrFixed(Expression column) {
    return (column instanceof Alias || column instanceof CreateNamedStruct)
        ? CatalystTrees.listChildren(column).stream().allMatch(BroadcastExport::isStoredOrFixed)
        : column instanceof Literal
            || isColumnOrField(column)
            || UnsafeRow.isFixedLength(column.dataType());
  }

  private BroadcastExport asSideOf(Join join, boolean isLeft) {
    LogicalPlan joined =
        join.mapChildren(child -> BroadcastJoins.isLeft(join, child) == isLeft ? plan : child);
    // An outer join makes the columns nullable.
    return new BroadcastExport(joined, findColumn(joined, tensor), findColumn(joined, digest));
  }

  private static Attribute findColumn(LogicalPlan node, Attribute column) {
    return Projections.listOutput(node).stream()
        .filter(candidate -> candidate.exprId().equals(column.exprId()))
        .findFirst()
        .orElseThrow();
  }

  private BroadcastExport withPlan(LogicalPlan replacement) {
    return new BroadcastExport(replacement, tensor, digest);
  }
}
