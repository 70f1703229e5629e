package io.tensorckpt.spark.internal.optimizer;

import io.tensorckpt.scan.TensorRow;
import io.tensorckpt.spark.internal.CatalystTrees;
import io.tensorckpt.spark.scan.TensorScan;
import io.tensorckpt.view.Columns;
import java.util.HashSet;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.catalyst.expressions.Attribute;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.plans.logical.Filter;
import org.apache.spark.sql.catalyst.plans.logical.GlobalLimit;
import org.apache.spark.sql.catalyst.plans.logical.LocalLimit;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.plans.logical.Project;
import org.apache.spark.sql.execution.datasources.v2.DataSourceV2ScanRelation;

/** Detects a frame that returns the rows of one scan unchanged, so that no row need be built. */
final class PassthroughScan {
  private PassthroughScan() {}

  /** Returns the rows as they were planned, if the optimized {@code plan} changes none of them. */
  static Optional<List<TensorRow>> findRows(LogicalPlan plan, Dataset<Row> frame) {
    if (plan.find(node -> !preservesRows(node) && !isScan(node)).isDefined()) {
      return Optional.empty();
    }
    DataSourceV2ScanRelation source =
        (DataSourceV2ScanRelation) plan.find(PassthroughScan::isScan).get();
    boolean mayDrop = plan.find(node -> !(node instanceof Project) && !isScan(node)).isDefined();
    Optional<List<TensorRow>> planned = ((TensorScan<?, ?>) source.scan()).findTensorRows();
    return mayDrop ? planned.flatMap(rows -> filterRowsByName(rows, frame)) : planned;
  }

  /** Asks Spark for the names alone, which reads no data. Empty if names are ambiguous. */
  private static Optional<List<TensorRow>> filterRowsByName(
      List<TensorRow> planned, Dataset<Row> frame) {
    List<Row> passed = frame.selectExpr("name").collectAsList();
    Set<String> names = new HashSet<>();
    passed.forEach(row -> names.add(row.getString(0)));
    List<TensorRow> kept =
        planned.stream()
            .filter(row -> row.tensor() == null || names.contains(row.tensor().name()))
            .toList();
    return kept.size() == passed.size() ? Optional.of(kept) : Optional.empty();
  }

  private static boolean isScan(LogicalPlan node) {
    return node instanceof DataSourceV2ScanRelation source && source.scan() instanceof TensorScan;
  }

  private static boolean preservesRows(LogicalPlan node) {
    if (node instanceof Filter filter) {
      return filter.condition().deterministic()
          && !CatalystTrees.exists(filter.condition(), PassthroughScan::isData);
    }
    return node instanceof GlobalLimit
        || node instanceof LocalLimit
        || (node instanceof Project
            && CatalystTrees.listExpressions(node).stream().allMatch(Attribute.class::isInstance));
  }

  private static boolean isData(Expression expression) {
    return expression instanceof Attribute column && column.name().equalsIgnoreCase(Columns.DATA);
  }
}
