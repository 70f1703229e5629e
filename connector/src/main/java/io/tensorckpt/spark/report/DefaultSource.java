package io.tensorckpt.spark.report;

import io.tensorckpt.audit.Outcome;
import io.tensorckpt.report.Report;
import io.tensorckpt.report.TableSize;
import io.tensorckpt.spark.scan.ComputedRelation;
import java.util.List;
import org.apache.spark.api.java.JavaSparkContext;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.RowFactory;
import org.apache.spark.sql.SQLContext;
import org.apache.spark.sql.sources.BaseRelation;
import org.apache.spark.sql.sources.RelationProvider;
import org.apache.spark.sql.types.DataTypes;
import org.apache.spark.sql.types.StructType;
import scala.collection.immutable.Map;

/**
 * The data source {@code io.tensorckpt.spark.report}: one row that reports on the table or view
 * named by the option {@code table}. It is how a client without the driver's JVM gets a report.
 */
public final class DefaultSource implements RelationProvider {
  @Override
  public BaseRelation createRelation(SQLContext context, Map<String, String> options) {
    if (options.get("table").isEmpty()) {
      throw new IllegalArgumentException("a report needs the option 'table': the view to sum up");
    }
    int top =
        options.get("top").isEmpty()
            ? TableSize.DEFAULT_TOP
            : Integer.parseInt(options.get("top").get());
    StructType schema =
        new StructType()
            .add("clean", DataTypes.BooleanType, false)
            .add("text", DataTypes.StringType, false)
            .add("html", DataTypes.StringType, false)
            .add("page", DataTypes.StringType, false);
    return new ComputedRelation(
        context,
        schema,
        () -> {
          Report report = Reports.of(context.table(options.get("table").get()), top);
          Row row =
              RowFactory.create(
                  report.outcome() == Outcome.PASSED, report.text(), report.html(), report.page());
          return JavaSparkContext.fromSparkContext(context.sparkContext())
              .parallelize(List.of(row), 1);
        });
  }
}
