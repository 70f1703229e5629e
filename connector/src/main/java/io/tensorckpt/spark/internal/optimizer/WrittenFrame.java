package io.tensorckpt.spark.internal.optimizer;

import io.tensorckpt.codec.Overflow;
import io.tensorckpt.scan.TensorRow;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.spark.function.CatalogFunction;
import io.tensorckpt.spark.internal.CatalystTrees;
import io.tensorckpt.spark.internal.SparkInternalApi;
import io.tensorckpt.spark.report.Reports;
import io.tensorckpt.spark.scan.TensorScan;
import io.tensorckpt.spark.table.TensorTable;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.stream.IntStream;
import org.apache.spark.api.java.JavaRDD;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.catalyst.expressions.ApplyFunctionExpression;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.SubqueryExpression;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.util.ArrayData;
import org.apache.spark.sql.execution.CommandExecutionMode;
import org.apache.spark.sql.execution.QueryExecution;
import org.apache.spark.sql.execution.columnar.InMemoryRelation;
import org.apache.spark.sql.execution.datasources.v2.DataSourceV2Relation;
import org.apache.spark.sql.execution.datasources.v2.DataSourceV2ScanRelation;
import org.apache.spark.sql.types.ArrayType;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.util.CaseInsensitiveStringMap;
import org.apache.spark.unsafe.types.UTF8String;
import org.jspecify.annotations.Nullable;
import scala.runtime.BoxedUnit;

/**
 * A frame that is about to be written. Its methods share one query, so that each of its scans
 * discovers its files once.
 */
public final class WrittenFrame {
  private final Dataset<Row> frame;
  private final Overflow overflow;
  private @Nullable QueryExecution query;

  /**
   * @param overflow the rule for every cast in {@code frame}, except a read's that has its own
   */
  public WrittenFrame(Dataset<Row> frame, Overflow overflow) {
    this.frame = frame;
    this.overflow = overflow;
  }

  /** Returns each row as its cells. Only Spark's internal API avoids a copy of each cell. */
  public JavaRDD<@Nullable Object[]> toCells() {
    return SparkInternalApi.WRITE_PLAN.callOrFallBack(
        () -> toCells(getQuery()), () -> frame.javaRDD().map(Reports::toJavaValues));
  }

  /** Returns the rows as they were planned, if the frame is a scan that changes none of them. */
  public Optional<List<TensorRow>> findUnchangedRows() {
    return SparkInternalApi.WRITE_PLAN.callOrFallBack(
        () -> PassthroughScan.findRows(getQuery().optimizedPlan(), frame), Optional::empty);
  }

  /** Returns the tensors of the frame's scans, whether or not Spark has cached them. */
  public List<TensorDescriptor> listInputTensors() {
    return listInputRows().stream().map(TensorRow::tensor).filter(Objects::nonNull).toList();
  }

  /** Returns the rows of those scans. */
  public List<TensorRow> listInputRows() {
    return SparkInternalApi.WRITE_PLAN.callOrFallBack(this::collectInputRows, List::of);
  }

  /** Returns the options of each of the frame's reads. */
  public List<Map<String, String>> listReadOptions() {
    return SparkInternalApi.WRITE_PLAN.callOrFallBack(this::collectReadOptions, List::of);
  }

  static JavaRDD<@Nullable Object[]> toCells(QueryExecution query) {
    DataType[] types =
        Arrays.stream(query.analyzed().schema().fields())
            .map(field -> field.dataType())
            .toArray(DataType[]::new);
    return query
        .toRdd()
        .toJavaRDD()
        .map(row ->
            IntStream.range(0, types.length)
                .mapToObj(i -> toJava(row.get(i, types[i]), types[i]))
                .toArray());
  }

  /** Returns the query of {@code plan}, which was derived from the plan of {@code frame}. */
  static QueryExecution createQuery(Dataset<Row> frame, LogicalPlan plan) {
    return plan.equals(frame.queryExecution().analyzed())
        ? frame.queryExecution()
        : frame.sparkSession().sessionState().executePlan(plan, CommandExecutionMode.ALL());
  }

  private static @Nullable Object toJava(@Nullable Object cell, DataType type) {
    if (cell instanceof ArrayData array && type instanceof ArrayType arrayType) {
      return Arrays.asList(array.toObjectArray(arrayType.elementType()));
    }
    return cell instanceof UTF8String text ? text.toString() : cell;
  }

  private QueryExecution getQuery() {
    if (query == null) {
      query = createQuery(frame, applyOverflow(frame.queryExecution().analyzed()));
    }
    return query;
  }

  private LogicalPlan applyOverflow(LogicalPlan node) {
    if (!(node instanceof DataSourceV2Relation read && read.table() instanceof TensorTable table)) {
      return (LogicalPlan)
          node.mapChildren(this::applyOverflow).mapExpressions(this::applyOverflow);
    } else if (!table.castsWithoutOverflowRule()) {
      return node;
    }
    Map<String, String> options = new HashMap<>(read.options().asCaseSensitiveMap());
    options.put("overflow", overflow.toString());
    return CatalystTrees.copyWith(
        read, CaseInsensitiveStringMap.class, new CaseInsensitiveStringMap(options));
  }

  private Expression applyOverflow(Expression original) {
    Expression expression = original.mapChildren(this::applyOverflow);
    if (expression instanceof TensorCall call && call.function().isCasting()) {
      return call.withOverflow(overflow);
    } else if (expression instanceof ApplyFunctionExpression call
        && call.function() instanceof CatalogFunction function
        && function.function().isCasting()) {
      return CatalystTrees.construct(
          ApplyFunctionExpression.class,
          new CatalogFunction(function.function(), function.arguments(), overflow),
          CatalystTrees.listChildren(call));
    } else if (expression instanceof SubqueryExpression subquery) {
      return subquery.withNewPlan(applyOverflow(subquery.plan()));
    }
    return expression;
  }

  private List<TensorRow> collectInputRows() {
    LogicalPlan plan = getQuery().optimizedPlan();
    if (plan.find(InMemoryRelation.class::isInstance).isDefined()) {
      // A cached relation hides its scans.
      plan =
          frame
              .sparkSession()
              .sessionState()
              .optimizer()
              .execute(frame.queryExecution().analyzed());
    }
    List<TensorRow> rows = new ArrayList<>();
    plan.foreach(node -> {
      if (node instanceof DataSourceV2ScanRelation source
          && source.scan() instanceof TensorScan<?, ?> scan) {
        scan.findTensorRows().ifPresent(rows::addAll);
      }
      return BoxedUnit.UNIT;
    });
    return rows;
  }

  private List<Map<String, String>> collectReadOptions() {
    List<Map<String, String>> options = new ArrayList<>();
    frame
        .queryExecution()
        .analyzed()
        .foreach(node -> {
          if (node instanceof DataSourceV2Relation read
              && read.table() instanceof TensorTable table) {
            options.add(table.mergeOptions(read.options()));
          }
          return BoxedUnit.UNIT;
        });
    return options;
  }
}
