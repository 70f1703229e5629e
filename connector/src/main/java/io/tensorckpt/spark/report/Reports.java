package io.tensorckpt.spark.report;

import io.tensorckpt.report.Report;
import io.tensorckpt.report.RowReporter;
import io.tensorckpt.report.TableSize;
import io.tensorckpt.spark.exec.Serialized;
import io.tensorckpt.view.RowValues;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.types.ArrayType;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.MapType;
import org.jspecify.annotations.Nullable;

/** Reports on DataFrames. */
public final class Reports {
  private Reports() {}

  /**
   * Runs a query of the stats or the diff view once, and summarizes it in tables of {@code top}
   * rows.
   */
  public static Report of(Dataset<Row> rows, int top) {
    List<String> columns = List.of(rows.columns());
    RowReporter reporter = RowReporter.of(columns, TableSize.of(top, true));
    Map<String, Integer> positions = RowValues.indexColumns(columns);
    // Rows are serialized by partition, since collect would need ten times the memory, and
    // toLocalIterator runs one task at a
    // time.
    for (byte[] partition :
        rows.javaRDD()
            .map(Reports::toJavaValues)
            .glom()
            .map(partition -> Serialized.serialize(new ArrayList<>(partition)))
            .collect()) {
      Serialized.<List<@Nullable Object[]>>deserialize(partition)
          .forEach(row -> reporter.add(new RowValues(positions, row)));
    }
    return reporter.createReport();
  }

  /** Returns the row's cells, with Scala collections converted to those of Java. */
  public static @Nullable Object[] toJavaValues(Row row) {
    return IntStream.range(0, row.size()).mapToObj(i -> toJavaValue(row, i)).toArray();
  }

  private static @Nullable Object toJavaValue(Row row, int index) {
    DataType type = row.schema().fields()[index].dataType();
    if (row.isNullAt(index)) {
      return null;
    } else if (type instanceof MapType) {
      return new LinkedHashMap<>(row.getJavaMap(index));
    }
    return type instanceof ArrayType ? new ArrayList<>(row.getList(index)) : row.get(index);
  }
}
