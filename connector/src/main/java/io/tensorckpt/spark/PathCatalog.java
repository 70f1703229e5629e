package io.tensorckpt.spark;

import io.tensorckpt.spark.function.CatalogFunction;
import io.tensorckpt.spark.function.TensorFunction;
import io.tensorckpt.spark.table.TensorTable;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import org.apache.spark.sql.catalyst.analysis.NoSuchFunctionException;
import org.apache.spark.sql.connector.catalog.FunctionCatalog;
import org.apache.spark.sql.connector.catalog.Identifier;
import org.apache.spark.sql.connector.catalog.Table;
import org.apache.spark.sql.connector.catalog.TableCatalog;
import org.apache.spark.sql.connector.catalog.TableChange;
import org.apache.spark.sql.connector.catalog.functions.UnboundFunction;
import org.apache.spark.sql.connector.expressions.Transform;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.sql.util.CaseInsensitiveStringMap;

/** Lets SQL read {@code tensorckpt.`path`}, or a view of it: {@code tensorckpt.stats.`path`}. */
public final class PathCatalog implements TableCatalog, FunctionCatalog {
  private String name = Tensorckpt.FORMAT;

  @Override
  public void initialize(String name, CaseInsensitiveStringMap options) {
    this.name = name;
  }

  @Override
  public String name() {
    return name;
  }

  @Override
  public Table loadTable(Identifier table) {
    return new TensorTable(TensorTable.toOptions(List.of(table.namespace()), table.name()));
  }

  @Override
  public UnboundFunction loadFunction(Identifier function) throws NoSuchFunctionException {
    return CatalogFunction.named(function.name())
        .orElseThrow(() -> new NoSuchFunctionException(function));
  }

  @Override
  public Identifier[] listFunctions(String[] namespace) {
    return Arrays.stream(TensorFunction.values())
        .map(function -> Identifier.of(namespace, function.sqlName()))
        .toArray(Identifier[]::new);
  }

  @Override
  public Identifier[] listTables(String[] namespace) {
    return new Identifier[0];
  }

  @Override
  @SuppressWarnings("deprecation")
  public Table createTable(
      Identifier table, StructType schema, Transform[] partitions, Map<String, String> properties) {
    throw readOnly();
  }

  @Override
  public Table alterTable(Identifier table, TableChange... changes) {
    throw readOnly();
  }

  @Override
  public boolean dropTable(Identifier table) {
    throw readOnly();
  }

  @Override
  public void renameTable(Identifier from, Identifier to) {
    throw readOnly();
  }

  private static UnsupportedOperationException readOnly() {
    return new UnsupportedOperationException(
        "tensorckpt paths are read-only in SQL; use df.write.format(\"tensorckpt\")");
  }
}
