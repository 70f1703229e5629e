package io.tensorckpt.spark;

import io.tensorckpt.report.Report;
import io.tensorckpt.report.TableSize;
import io.tensorckpt.spark.report.Reports;
import io.tensorckpt.spark.table.TensorTable;
import java.util.HashMap;
import java.util.Map;
import org.apache.spark.sql.DataFrameReader;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;

/**
 * The entry points for Java and Scala. Instances are immutable.
 *
 * <pre>{@code
 * Dataset<Row> changes = Tensorckpt.on(spark).option("rtol", 1e-3).diff(base, tuned);
 * System.out.println(Tensorckpt.report(changes).text());
 * }</pre>
 */
public final class Tensorckpt {
  /** The name to give to {@code format}. */
  public static final String FORMAT = TensorTable.FORMAT;

  private final SparkSession spark;
  private final Map<String, String> options;

  private Tensorckpt(SparkSession spark, Map<String, String> options) {
    this.spark = spark;
    this.options = options;
  }

  public static Tensorckpt on(SparkSession spark) {
    return new Tensorckpt(spark, Map.of());
  }

  /** A copy with one more of the reader's options. */
  public Tensorckpt option(String name, Object value) {
    return options(Map.of(name, value.toString()));
  }

  public Tensorckpt options(Map<String, String> more) {
    Map<String, String> all = new HashMap<>(options);
    all.putAll(more);
    return new Tensorckpt(spark, all);
  }

  /** One row for each tensor, unless the option {@code view} asks for another view. */
  public Dataset<Row> read(String... paths) {
    return reader().load(paths);
  }

  /** Each tensor's counts of NaN, Inf and zeros, its range, mean, deviation and norm. */
  public Dataset<Row> stats(String... paths) {
    return option("view", "stats").read(paths);
  }

  /** How each tensor under the paths differs from its counterpart in the base. */
  public Dataset<Row> diff(String base, String... paths) {
    return option("view", "diff").option("base", base).read(paths);
  }

  /** The diff of each step of a training run with the step before. */
  public Dataset<Row> consecutive(String... run) {
    return option("view", "diff").option("consecutive", true).read(run);
  }

  /** Defects and anomalies of checkpoints, and with the option {@code consecutive} of a run. */
  public Dataset<Row> findings(String... paths) {
    return option("view", "findings").read(paths);
  }

  /**
   * The verdict on each checkpoint; with the option {@code base} on each pair, and with {@code
   * consecutive} on each run.
   */
  public Dataset<Row> summary(String... paths) {
    return option("view", "summary").read(paths);
  }

  /** Runs a query of the stats or the diff view, and summarizes it as text or HTML. */
  public static Report report(Dataset<Row> rows) {
    return Reports.of(rows, TableSize.DEFAULT_TOP);
  }

  private DataFrameReader reader() {
    return spark.read().format(FORMAT).options(options);
  }
}
