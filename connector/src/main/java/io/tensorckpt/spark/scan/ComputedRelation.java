package io.tensorckpt.spark.scan;

import java.util.function.Supplier;
import org.apache.spark.api.java.JavaRDD;
import org.apache.spark.rdd.RDD;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SQLContext;
import org.apache.spark.sql.sources.BaseRelation;
import org.apache.spark.sql.sources.TableScan;
import org.apache.spark.sql.types.StructType;

/** A table whose rows are computed from another table's each time that it is read. */
public final class ComputedRelation extends BaseRelation implements TableScan {
  private final SQLContext context;
  private final StructType schema;
  private final Supplier<JavaRDD<Row>> rows;

  public ComputedRelation(SQLContext context, StructType schema, Supplier<JavaRDD<Row>> rows) {
    this.context = context;
    this.schema = schema;
    this.rows = rows;
  }

  @Override
  public SQLContext sqlContext() {
    return context;
  }

  @Override
  public StructType schema() {
    return schema;
  }

  @Override
  public RDD<Row> buildScan() {
    return rows.get().rdd();
  }
}
