package io.tensorckpt.spark.table;

import io.tensorckpt.option.InputTable;
import java.util.Arrays;
import java.util.Map;
import java.util.stream.IntStream;
import org.apache.spark.sql.Column;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.functions;
import org.apache.spark.sql.types.StringType;
import org.jspecify.annotations.Nullable;

/**
 * The rows of {@code pathsTable} or {@code pairsTable}. As in any query, the name is resolved once,
 * and each action reads the table's current rows.
 */
final class TableRows {
  private final InputTable table;
  private final Dataset<Row> rows;

  TableRows(InputTable table, SparkSession session) {
    this.table = table;
    Dataset<Row> source = session.table(table.name());
    rows =
        source.select(
            table.columns().stream()
                .map(name -> selectColumn(source, name, table))
                .toArray(Column[]::new));
  }

  private static Column selectColumn(Dataset<Row> source, String name, InputTable table) {
    if (Arrays.stream(source.schema().fields())
        .noneMatch(field ->
            field.name().equalsIgnoreCase(name) && field.dataType() instanceof StringType)) {
      throw new IllegalArgumentException(
          "%s %s needs the string column %s, but has %s"
              .formatted(table.optionKey(), table.name(), name, source.schema().simpleString()));
    }
    return functions.col(name);
  }

  InputTable getTable() {
    return table;
  }

  /** Reads the table, and returns the options that load its paths. */
  Map<String, String> collectOptions() {
    // A new Dataset has a new plan, which neither reuses an earlier result nor an old snapshot.
    return table.toOptions(
        rows.select("*").collectAsList().stream()
            .map(row ->
                Arrays.<@Nullable String>asList(
                    IntStream.range(0, row.size()).mapToObj(row::getString).toArray(String[]::new)))
            .distinct()
            .toList());
  }
}
