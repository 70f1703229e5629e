package io.tensorckpt.cluster;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import com.sun.management.UnixOperatingSystemMXBean;
import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.util.Map;
import java.util.concurrent.Semaphore;
import org.apache.spark.SparkContext;
import org.apache.spark.TaskContext;
import org.apache.spark.api.java.function.FilterFunction;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.util.TaskCompletionListener;
import org.junit.jupiter.api.Test;

/**
 * Queries that finish, stop early, fail or are cancelled leave nothing open. {@code -Dqueries} sets
 * how many.
 */
class LeakTest {
  private static final String MODEL = "leak.safetensors";
  private static final int QUERY_KIND_COUNT = 12;

  /** Pool sizes vary by up to this much. A leak in one kind of query would exceed it. */
  private static final int TOLERANCE = 15;

  private static final Semaphore TASK_COMPLETED = new Semaphore(0);

  @Test
  @Exhaustive
  void queriesLeaveNoDescriptorOrThread() throws IOException {
    for (StorageLocation location : Servers.all()) {
      location.child(MODEL).writeModel(4, 1000, 1);
    }
    SparkSession spark = Sessions.startLocal();
    try {
      // Enough for the bounded pools to reach their size.
      runQueries(spark, 5 * QUERY_KIND_COUNT);
      long descriptors = countDescriptors();
      long threads = countThreads();
      runQueries(spark, Integer.getInteger("queries", 16 * QUERY_KIND_COUNT));
      assertThat(countDescriptors()).as("descriptors").isLessThan(descriptors + TOLERANCE);
      assertThat(countThreads()).as("threads").isLessThan(threads + TOLERANCE);
    } finally {
      spark.stop();
    }
  }

  private static void runQueries(SparkSession spark, int queries) {
    for (int i = 0; i < queries; i++) {
      Dataset<Row> rows = Servers.all().get(i % 3).child(MODEL).load(spark, Map.of());
      switch (i % QUERY_KIND_COUNT / 3) {
        case 0 -> assertThat(rows.collectAsList()).hasSize(4);
        case 1 -> assertThat(rows.where("length(data) > 0").takeAsList(1)).hasSize(1);
        case 2 -> cancel(rows);
        default ->
            assertThatThrownBy(rows.selectExpr("raise_error(md5(data))")::collectAsList)
                .hasMessageContaining("USER_RAISED_EXCEPTION");
      }
    }
  }

  /** Cancels the job while its task has a file open and more to read, and waits for the task. */
  private static void cancel(Dataset<Row> rows) {
    FilterFunction<Row> untilCancelled =
        row -> {
          TaskContext task = TaskContext.get();
          TaskCompletionListener ended = done -> TASK_COMPLETED.release();
          task.addTaskCompletionListener(ended);
          SparkContext.getOrCreate().cancelAllJobs();
          while (!task.isInterrupted()) {
            Thread.sleep(1);
          }
          return true;
        };
    assertThatThrownBy(rows.filter(untilCancelled)::collectAsList).hasMessageContaining("cancel");
    TASK_COMPLETED.acquireUninterruptibly();
  }

  /** Excludes Spark's and S3A's pools, which are bounded but take hundreds of queries to fill. */
  private static long countThreads() {
    return Thread.getAllStackTraces().keySet().stream()
        .filter(thread -> !thread.getName().matches("(block-manager|s3a-transfer)-.*"))
        .count();
  }

  private static long countDescriptors() {
    return ((UnixOperatingSystemMXBean) ManagementFactory.getOperatingSystemMXBean())
        .getOpenFileDescriptorCount();
  }
}
