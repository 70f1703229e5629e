package io.tensorckpt.spark;

import io.tensorckpt.spark.internal.ScalaLists;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.ToLongFunction;
import org.apache.commons.lang3.reflect.MethodUtils;
import org.apache.spark.SparkContext;
import org.apache.spark.executor.TaskMetrics;
import org.apache.spark.scheduler.SparkListener;
import org.apache.spark.scheduler.SparkListenerTaskEnd;
import org.apache.spark.sql.DataFrameReader;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.execution.ui.SQLAppStatusStore;
import org.apache.spark.sql.execution.ui.SQLExecutionUIData;
import org.apache.spark.sql.execution.ui.SQLPlanMetric;

/** Runs the data source on one local Spark. */
public final class Queries {
  private Queries() {}

  public static SparkSession getSession() {
    return SparkSession.builder()
        .master("local[2]")
        .config("spark.driver.host", "127.0.0.1")
        .config("spark.ui.enabled", "false")
        .getOrCreate();
  }

  /** Each option is {@code name=value}. */
  public static Dataset<Row> read(Path path, String... options) {
    DataFrameReader reader = getSession().read().format("tensorckpt");
    for (String option : options) {
      String[] parts = option.split("=", 2);
      reader.option(parts[0], parts[1]);
    }
    return reader.load(path.toString());
  }

  /** The rows, with spaces between their cells. */
  public static List<String> collectLines(Dataset<Row> rows, String... expressions) {
    return rows.selectExpr(expressions).collectAsList().stream()
        .map(row -> row.mkString(" "))
        .toList();
  }

  /** As the tasks' input metrics report it. */
  public static long measureBytesRead(Runnable action) throws TimeoutException {
    return sumOverTasks(action, metrics -> metrics.inputMetrics().bytesRead());
  }

  public static long measureBytesWritten(Runnable action) throws TimeoutException {
    return sumOverTasks(action, metrics -> metrics.outputMetrics().bytesWritten());
  }

  /** Returns the SQL tab's metrics of the last query that {@code action} starts, by description. */
  public static Map<String, String> measureSqlMetrics(Runnable action) throws Exception {
    action.run();
    getSession().sparkContext().listenerBus().waitUntilEmpty();
    SQLAppStatusStore store = getSession().sharedState().statusStore();
    List<SQLExecutionUIData> executions =
        ScalaLists.toJava(MethodUtils.invokeMethod(store, "executionsList"));
    SQLExecutionUIData last = executions.get(executions.size() - 1);
    Map<String, String> metrics = new HashMap<>();
    for (SQLPlanMetric metric :
        ScalaLists.<SQLPlanMetric>toJava(MethodUtils.invokeMethod(last, "metrics"))) {
      metrics.put(
          metric.name(),
          store.executionMetrics(last.executionId()).getOrElse(metric.accumulatorId(), () -> "0"));
    }
    return metrics;
  }

  private static long sumOverTasks(Runnable action, ToLongFunction<TaskMetrics> metric)
      throws TimeoutException {
    AtomicLong bytes = new AtomicLong();
    SparkListener listener =
        new SparkListener() {
          @Override
          public void onTaskEnd(SparkListenerTaskEnd end) {
            bytes.addAndGet(metric.applyAsLong(end.taskMetrics()));
          }
        };
    SparkContext context = getSession().sparkContext();
    context.listenerBus().waitUntilEmpty();
    context.addSparkListener(listener);
    try {
      action.run();
      context.listenerBus().waitUntilEmpty();
      return bytes.get();
    } finally {
      context.removeSparkListener(listener);
    }
  }

  /** What {@code show} prints. */
  public static String formatShow(Dataset<Row> rows, int count, int width, boolean isVertical) {
    return ((org.apache.spark.sql.classic.Dataset<Row>) rows).showString(count, width, isVertical);
  }
}
