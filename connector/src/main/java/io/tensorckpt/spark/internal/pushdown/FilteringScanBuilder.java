package io.tensorckpt.spark.internal.pushdown;

import io.tensorckpt.spark.internal.CatalystTrees;
import io.tensorckpt.spark.internal.ScalaLists;
import io.tensorckpt.spark.scan.SparkTypes;
import io.tensorckpt.spark.scan.TensorScanBuilder;
import io.tensorckpt.view.RowFilter;
import io.tensorckpt.view.View;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.catalyst.expressions.AttributeReference;
import org.apache.spark.sql.catalyst.expressions.BoundReference;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.GenericInternalRow;
import org.apache.spark.sql.catalyst.expressions.Unevaluable;
import org.apache.spark.sql.catalyst.expressions.UserDefinedExpression;
import org.apache.spark.sql.connector.expressions.filter.Predicate;
import org.apache.spark.sql.connector.read.ScanBuilder;
import org.apache.spark.sql.internal.connector.SupportsPushDownCatalystFilters;
import org.jspecify.annotations.Nullable;

/**
 * Takes filters as Catalyst expressions and lets Spark itself evaluate them while planning. The
 * public push-down interfaces would drop {@code RLIKE}, {@code size(shape)} and most functions.
 */
public final class FilteringScanBuilder extends TensorScanBuilder
    implements SupportsPushDownCatalystFilters {

  private record BoundFilter(Expression condition, List<String> columns, String sql)
      implements RowFilter {
    @Override
    public boolean test(@Nullable Object[] values) {
      try {
        return Boolean.TRUE.equals(
            condition.eval(
                new GenericInternalRow(Arrays.stream(values).map(SparkTypes::toSpark).toArray())));
      } catch (Exception e) {
        // Keep the row and let Spark raise the error: another condition may guard this one.
        return true;
      }
    }

    @Override
    public String toString() {
      return sql;
    }
  }

  private FilteringScanBuilder(View<?> view, Map<String, String> options) {
    super(view, options);
  }

  /** Returns a builder of the type that the running Spark version pushes Catalyst filters to. */
  public static ScanBuilder of(View<?> view, Map<String, String> options) {
    FilteringScanBuilder builder = new FilteringScanBuilder(view, options);
    return SparkSession.active().version().matches("(3|4\\.0)\\..*")
        ? FileScanBuilderAdapter.wrap(builder)
        : builder;
  }

  /** The signature under Scala 2.12. */
  @Override
  public scala.collection.Seq<Expression> pushFilters(scala.collection.Seq<Expression> filters) {
    offerAll(filters);
    return filters;
  }

  /** The signature under Scala 2.13. */
  public scala.collection.immutable.Seq<Expression> pushFilters(
      scala.collection.immutable.Seq<Expression> filters) {
    offerAll(filters);
    return filters;
  }

  @Override
  public Predicate[] pushedFilters() {
    return new Predicate[0];
  }

  private void offerAll(Object filters) {
    for (Expression filter : ScalaLists.<Expression>toJava(filters)) {
      if (filter.deterministic()
          && !CatalystTrees.exists(filter, FilteringScanBuilder::requiresExecutor)) {
        List<String> columns = new ArrayList<>();
        offerFilter(new BoundFilter(bind(filter, columns), columns, filter.sql()));
      }
    }
  }

  private static boolean requiresExecutor(Expression expression) {
    return expression instanceof UserDefinedExpression
        || (expression instanceof Unevaluable && !(expression instanceof AttributeReference));
  }

  private static Expression bind(Expression expression, List<String> columns) {
    if (!(expression instanceof AttributeReference column)) {
      return expression.mapChildren(child -> bind(child, columns));
    }
    if (!columns.contains(column.name())) {
      columns.add(column.name());
    }
    return new BoundReference(columns.indexOf(column.name()), column.dataType(), true);
  }
}
