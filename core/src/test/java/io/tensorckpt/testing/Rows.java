package io.tensorckpt.testing;

import io.tensorckpt.engine.Engine;
import io.tensorckpt.engine.PlannedQuery;
import io.tensorckpt.engine.ReportRunner;
import io.tensorckpt.exec.ProgressListener;
import io.tensorckpt.exec.ThreadExecutor;
import io.tensorckpt.option.Defaults;
import io.tensorckpt.option.Options;
import io.tensorckpt.report.Report;
import io.tensorckpt.report.RowReporter;
import io.tensorckpt.report.TableSize;
import io.tensorckpt.view.ViewRow;
import io.tensorckpt.write.Conversion;
import io.tensorckpt.write.WriteOptions;
import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/** Runs a view on this machine's threads. */
public final class Rows {
  public static final Engine ENGINE =
      new Engine(
          new ThreadExecutor(TestCheckpoints.ACCESS, 2, ProgressListener.NONE),
          Defaults.WITHOUT_SPARK);

  private static final TableSize TABLE_SIZE = TableSize.of(TableSize.DEFAULT_TOP, true);

  private Rows() {}

  /** Each option is {@code name=value}. */
  public static Map<String, String> parseOptions(String... options) {
    return Stream.of(options)
        .map(option -> option.split("=", 2))
        .collect(Collectors.toMap(parts -> parts[0], parts -> parts[1]));
  }

  public static List<ViewRow> of(Path path, String... options) {
    List<ViewRow> rows = new ArrayList<>();
    ENGINE
        .query(List.of(path.toString()), parseOptions(options), column -> true)
        .forEach(rows::add);
    return rows;
  }

  /** The named cells of each row, with spaces between them. */
  public static List<String> formatRows(List<ViewRow> rows, String... columns) {
    return rows.stream()
        .map(row ->
            Stream.of(columns)
                .map(column -> String.valueOf(row.get(column)))
                .collect(Collectors.joining(" ")))
        .toList();
  }

  public static Report audit(Path path) {
    return createReport(path, "view=stats", "onError=row");
  }

  /** Creates a report as the command does. */
  public static Report createReport(Path path, String... options) {
    return ENGINE.createReport(
        List.of(path.toString()),
        parseOptions(options),
        new ReportRunner(TABLE_SIZE, null, bytes -> {}));
  }

  /** Creates a report as for a DataFrame. */
  public static Report createReportFromRows(Path path, String... options) {
    PlannedQuery<?> query =
        ENGINE.query(List.of(path.toString()), parseOptions(options), column -> true);
    RowReporter reporter = RowReporter.of(query.columns(), TABLE_SIZE);
    query.forEach(reporter::add);
    return reporter.createReport();
  }

  public static Conversion.Result convert(Path source, Path target, String... options)
      throws IOException {
    WriteOptions writing = new Options(Map.of("path", target.toString())).toWriteOptions();
    return ENGINE.convert(
        source.toString(), parseOptions(options), writing, new Conversion.Mode(false, false, true));
  }
}
