package io.tensorckpt.spark;

import io.tensorckpt.spark.table.TensorTable;
import io.tensorckpt.spark.write.CheckpointWriter;
import java.util.Map;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.connector.catalog.Table;
import org.apache.spark.sql.connector.catalog.TableProvider;
import org.apache.spark.sql.connector.expressions.Transform;
import org.apache.spark.sql.sources.DataSourceRegister;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.sql.util.CaseInsensitiveStringMap;

/** What {@code format("tensorckpt")} names. It opens no file: a schema depends on options alone. */
public final class TensorckptSource extends CheckpointWriter
    implements TableProvider, DataSourceRegister {

  @Override
  public String shortName() {
    return Tensorckpt.FORMAT;
  }

  @Override
  public StructType inferSchema(CaseInsensitiveStringMap options) {
    return new TensorTable(options.asCaseSensitiveMap()).schema();
  }

  @Override
  public Table getTable(StructType schema, Transform[] partitioning, Map<String, String> options) {
    TensorckptExtensions.install(SparkSession.active());
    return new TensorTable(options);
  }
}
