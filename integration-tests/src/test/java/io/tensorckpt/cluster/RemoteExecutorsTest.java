package io.tensorckpt.cluster;

import static org.assertj.core.api.Assertions.assertThat;

import java.io.IOException;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.TimeoutException;
import java.util.function.Supplier;
import org.apache.spark.TaskContext;
import org.apache.spark.api.java.function.FilterFunction;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.MethodOrderer;
import org.junit.jupiter.api.Order;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.TestMethodOrder;
import org.junit.jupiter.api.io.TempDir;

/** Executors in their own JVMs: all that a task needs, credentials too, has to be sent to them. */
@TestMethodOrder(MethodOrderer.OrderAnnotation.class)
class RemoteExecutorsTest {
  private static final int MODEL_COUNT = 32;
  private static final int PAIR_COUNT = 1000;

  private static SparkSession spark;

  /** A query's rows, and how many jobs it took. */
  private record QueryResult<T>(List<T> rows, int jobCount) {}

  @BeforeAll
  static void start() throws IOException {
    spark = Sessions.startCluster();
  }

  @AfterAll
  static void stop() {
    spark.stop();
  }

  @Test
  @Exhaustive
  void parsesHeadersOnExecutorsAboveThreshold() throws TimeoutException {
    QueryResult<String> onDriver = readFixtures(Servers.DISK, 10_000);
    assertThat(onDriver.rows()).hasSizeGreaterThan(100);
    // One job checks the CRCs of the zip members that several tensors share.
    assertThat(onDriver.jobCount()).isEqualTo(2);
    for (StorageLocation location : Servers.all()) {
      QueryResult<String> onExecutors = readFixtures(location, 10);
      assertThat(onExecutors.rows()).isEqualTo(onDriver.rows());
      assertThat(onExecutors.jobCount()).isGreaterThan(onDriver.jobCount());
    }
  }

  @Test
  @Exhaustive
  void splitsLargeTensorAcrossTasks() throws IOException, TimeoutException {
    int elements = 36 << 20;
    StorageLocation model = Servers.HDFS.child("huge.safetensors").writeModel(1, elements, 1);
    StorageLocation base = Servers.DISK.child("huge.safetensors").writeModel(1, elements, 1);
    QueryResult<Row> shared =
        runQuery(model.load(spark, Map.of("view", "stats")).select("std")::collectAsList);
    // A hash cannot be computed in parts, so this takes one task.
    Row whole = base.load(spark, Map.of("view", "stats", "sha256", "true")).first();
    assertThat(shared.jobCount()).isEqualTo(2);
    assertThat(shared.rows().get(0).getDouble(0)).isEqualTo(whole.<Double>getAs("std"));
    Row diff = model.load(spark, Map.of("view", "diff", "base", base.path())).first();
    assertThat(diff.<String>getAs("status")).isEqualTo("equal");
    assertThat(diff.<Long>getAs("numel")).isEqualTo(elements);
  }

  @Test
  void tasksWriteTheBytesOfAnOverwriteOnce() throws Exception {
    new ClusterWrites(spark, Servers.S3).overwriteFromScan(true);
  }

  @Test
  @Exhaustive
  void tasksWriteTheBytesOfAnOverwriteOnceOnHdfs() throws Exception {
    ClusterWrites onHdfs = new ClusterWrites(spark, Servers.HDFS);
    onHdfs.overwriteFromScan(false);
    onHdfs.overwriteWithComputedRows(row -> true, 0);
  }

  @Test
  @Order(Integer.MAX_VALUE - 1)
  void overwriteSurvivesAKilledExecutorAndSpeculation(@TempDir Path directory) throws Exception {
    TaskFaults faults = new TaskFaults(directory.toString());
    // Each of these rows is the second of its task, which has begun its staging file.
    FilterFunction<Row> injectFault =
        row -> {
          if (row.getAs("name").equals("w1")) {
            faults.straggleOnce();
          } else if (row.getAs("name").equals("w5")) {
            faults.haltOnce();
          }
          return true;
        };
    new ClusterWrites(spark, Servers.S3).overwriteWithComputedRows(injectFault, 5 << 20);
    faults.assertSpeculated();
    faults.assertHalted();
  }

  /** Runs last, so that no test waits for the replacement executor. */
  @Test
  @Order(Integer.MAX_VALUE)
  void pairsFromATableSurviveAKilledExecutorAndSpeculation(@TempDir Path directory)
      throws IOException {
    List<Row> expected = diffPairs(Servers.DISK, PAIR_COUNT).collectAsList();
    assertThat(expected)
        .hasSize(PAIR_COUNT)
        .filteredOn(row -> row.getLong(2) == 0)
        .hasSize(MODEL_COUNT - 1);
    Dataset<Row> pairs = diffPairs(Servers.S3, 64);
    assertThat(pairs.queryExecution().executedPlan().toString()).contains("planned by");
    TaskFaults faults = new TaskFaults(directory.toString());
    FilterFunction<Row> injectFault =
        row -> {
          // Spark speculates only once half of the tasks have finished.
          int partition = TaskContext.get().partitionId();
          if (partition == 1) {
            faults.haltOnce();
          } else if (partition == 60) {
            faults.straggleOnce();
          }
          return true;
        };
    assertThat(pairs.filter(injectFault).collectAsList())
        .containsExactlyInAnyOrderElementsOf(expected);
    faults.assertSpeculated();
    faults.assertHalted();
  }

  /** Returns the two file names and two metrics for each pair of a table. */
  private static Dataset<Row> diffPairs(StorageLocation location, int planningThreshold)
      throws IOException {
    StorageLocation registry = location.child("pairs");
    for (int i = 0; i < MODEL_COUNT; i++) {
      registry.child(i + ".safetensors").writeModel(1, 256, i);
    }
    String format =
        "concat('" + registry.path() + "/', id %s " + MODEL_COUNT + ", '.safetensors') AS %s";
    spark
        .range(0, PAIR_COUNT, 1, 1)
        .selectExpr(format.formatted("DIV", "base"), format.formatted("%", "path"))
        .createOrReplaceTempView("lineage");
    return spark
        .read()
        .format("tensorckpt")
        .options(registry.options())
        .option("view", "diff")
        .option("pairsTable", "lineage")
        .option("parallelPlanningThreshold", planningThreshold)
        .load()
        .selectExpr(
            "substring_index(base_checkpoint, '/', -1)",
            "substring_index(checkpoint, '/', -1)",
            "changed",
            "l2_diff");
  }

  private static QueryResult<String> readFixtures(StorageLocation location, int threshold)
      throws TimeoutException {
    Map<String, String> options =
        Map.of(
            "parallelDiscoveryThreshold",
            String.valueOf(threshold),
            "parallelPlanningThreshold",
            "10000");
    return runQuery(() -> Fixtures.readRows(spark, location, options));
  }

  private static <T> QueryResult<T> runQuery(Supplier<List<T>> query) throws TimeoutException {
    String group = UUID.randomUUID().toString();
    spark.sparkContext().setJobGroup(group, "counted", false);
    List<T> rows = query.get();
    spark.sparkContext().listenerBus().waitUntilEmpty();
    return new QueryResult<>(
        rows, spark.sparkContext().statusTracker().getJobIdsForGroup(group).length);
  }
}
