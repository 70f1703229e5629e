package io.tensorckpt.spark.relatives;

import io.tensorckpt.option.Option;
import io.tensorckpt.option.Options;
import io.tensorckpt.spark.internal.ScalaLists;
import io.tensorckpt.spark.scan.ComputedRelation;
import io.tensorckpt.spark.scan.SparkTypes;
import io.tensorckpt.view.RelativesView;
import java.util.Map;
import org.apache.spark.sql.SQLContext;
import org.apache.spark.sql.sources.BaseRelation;
import org.apache.spark.sql.sources.RelationProvider;

/**
 * The data source {@code io.tensorckpt.spark.relatives}: the relatives view of the stats rows in
 * the table or view that the option {@code table} names. No sketch goes to the driver.
 */
public final class DefaultSource implements RelationProvider {
  @Override
  public BaseRelation createRelation(
      SQLContext context, scala.collection.immutable.Map<String, String> parameters) {
    Map<String, String> options = ScalaLists.toJavaMap(parameters);
    if (!options.containsKey("table")) {
      throw new IllegalArgumentException(
          "relatives need the option 'table': rows of the stats view with a sketch");
    }
    RelativesJob job =
        new RelativesJob(context.table(options.get("table")), new Options(options).get(Option.TOP));
    return new ComputedRelation(
        context, SparkTypes.toSchema(RelativesView.COLUMNS.getColumns()), job::computeRows);
  }
}
