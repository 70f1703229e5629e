package io.tensorckpt.cluster;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.util.Throwables.getStackTrace;

import java.io.IOException;
import java.util.ArrayList;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import org.apache.hadoop.hdfs.MiniDFSCluster;
import org.apache.spark.rdd.RDD;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;
import org.junit.jupiter.params.provider.MethodSource;
import org.junit.jupiter.params.provider.ValueSource;
import scala.jdk.javaapi.CollectionConverters;

/**
 * Reads HDFS and S3, with and without faults. Local mode does not retry tasks, so none is hidden.
 */
class RemoteFileSystemTest {
  private static final String DIRECTORY = "audited";
  private static final String MODEL = DIRECTORY + "/model.safetensors";
  private static final Map<String, String> TASK_PER_TENSOR =
      Map.of("view", "stats", "sha256", "true", "maxPartitionBytes", "0");

  private static SparkSession spark;
  private static List<Row> expected;

  @BeforeAll
  static void start() throws IOException {
    spark = Sessions.startLocal();
    for (StorageLocation location : Servers.all()) {
      location.child(MODEL).writeModel(4, 5 << 20, 1);
    }
    expected = loadStats(Servers.DISK.child(MODEL)).collectAsList();
    assertThat(expected).hasSize(4);
  }

  @AfterAll
  static void stop() {
    spark.stop();
  }

  @ParameterizedTest
  @ValueSource(strings = {"tensors", "metadata"})
  void readsSameRowsOnEveryFileSystem(String view) {
    List<String> local = Fixtures.readRows(spark, Servers.DISK, Map.of("view", view));
    assertThat(local).hasSizeGreaterThan(100);
    for (StorageLocation location : Servers.remote()) {
      assertThat(Fixtures.readRows(spark, location, Map.of("view", view))).isEqualTo(local);
    }
  }

  @Test
  void tasksPreferTheHostsOfTheirBlocks() {
    assertThat(getFirstTaskHosts(Servers.HDFS)).containsExactly("127.0.0.1");
    assertThat(getFirstTaskHosts(Servers.S3)).isEmpty();
  }

  @Test
  void failsOverFromStoppedDataNode() throws IOException {
    Iterator<Row> rows = loadStats(Servers.HDFS.child(MODEL)).toLocalIterator();
    List<Row> found = new ArrayList<>(List.of(rows.next()));
    MiniDFSCluster.DataNodeProperties stopped = Servers.DFS.stopDataNode(0);
    try {
      rows.forEachRemaining(found::add);
    } finally {
      Servers.DFS.restartDataNode(stopped, true);
      Servers.DFS.waitActive();
    }
    assertThat(found).isEqualTo(expected);
  }

  @ParameterizedTest
  @EnumSource
  void retriesFaultyResponse(FaultyProxy.Fault fault) throws IOException {
    try (FaultyProxy proxy = new FaultyProxy(Servers.S3_SERVER.port, fault)) {
      StorageLocation model = Servers.routeThrough(proxy, Servers.S3.child(DIRECTORY));
      assertThat(loadStats(model).collectAsList()).isEqualTo(expected);
      assertThat(proxy.getFaultCount()).isGreaterThan(8);
    }
  }

  @ParameterizedTest
  @MethodSource("io.tensorckpt.cluster.Servers#all")
  void failsIfFileIsReplacedDuringJob(StorageLocation location) throws IOException {
    StorageLocation file = location.child("replaced.safetensors");
    Iterator<Row> remainingRows = startScan(file);
    file.writeModel(3, 1000, 2);
    assertFailsWithChangedFile(remainingRows, file);
  }

  @ParameterizedTest
  @MethodSource("io.tensorckpt.cluster.Servers#all")
  void failsIfFileIsDeletedDuringJob(StorageLocation location) throws IOException {
    StorageLocation file = location.child("deleted.safetensors");
    Iterator<Row> remainingRows = startScan(file);
    file.delete();
    assertFailsWithChangedFile(remainingRows, file);
  }

  @Test
  void detectsReplacedObjectWithoutS3aChangeDetection() throws IOException {
    failsIfFileIsReplacedDuringJob(
        Servers.S3.withOptions(Map.of("fs.s3a.change.detection.mode", "none")));
  }

  @Test
  void credentialsStayOutOfLogs() throws IOException {
    // A setting of its own gives the query a new client, whose start is logged too.
    StorageLocation location = Servers.S3.withOptions(Map.of("fs.s3a.user.agent.prefix", "logged"));
    StorageLocation model = location.child("logged.safetensors").writeModel(1, 8, 1);
    String output =
        Logs.capture(() -> {
          Dataset<Row> rows = model.load(spark, Map.of());
          assertThat(rows.collectAsList()).hasSize(1);
          rows.write().format("tensorckpt").options(location.options()).save(location + "/logged");
        });
    assertThat(output.contains("S3AFileSystem") && output.contains(model.path())).isTrue();
    assertThat(output.lines().filter(line -> line.contains(S3Server.SECRET))).isEmpty();
  }

  @Test
  void credentialsStayOutOfPlans() {
    Dataset<Row> rows = loadStats(Servers.S3.child(MODEL));
    assertThat(rows.collectAsList()).isEqualTo(expected);
    assertThat(rows.queryExecution() + rows.queryExecution().stringWithStats())
        .contains(MODEL)
        .doesNotContain(S3Server.SECRET);
  }

  @Test
  void rejectsWrongSecretWithoutPrintingIt() {
    StorageLocation model =
        Servers.S3
            .child(MODEL)
            .withOptions(Map.of("fs.s3a.secret.key", S3Server.SECRET + "-mistyped"));
    assertThatThrownBy(() -> loadStats(model).collectAsList())
        .hasMessageContainingAll(model.path(), "permission denied")
        .satisfies(error -> assertThat(getStackTrace(error)).doesNotContain(S3Server.SECRET));
  }

  private static Iterator<Row> startScan(StorageLocation file) throws IOException {
    Iterator<Row> rows = loadStats(file.writeModel(3, 1000, 1)).toLocalIterator();
    rows.next();
    return rows;
  }

  private static void assertFailsWithChangedFile(
      Iterator<Row> remainingRows, StorageLocation file) {
    assertThatThrownBy(remainingRows::next)
        .hasMessageContainingAll(file.path(), "changed, replaced or deleted")
        .satisfies(error -> assertThat(getStackTrace(error)).doesNotContain(S3Server.SECRET));
  }

  private static List<String> getFirstTaskHosts(StorageLocation location) {
    RDD<?> scan = loadStats(location.child(MODEL)).queryExecution().toRdd();
    return CollectionConverters.asJava(spark.sparkContext().getPreferredLocs(scan, 0)).stream()
        .map(taskLocation -> taskLocation.host())
        .toList();
  }

  private static Dataset<Row> loadStats(StorageLocation file) {
    return file.load(spark, TASK_PER_TENSOR).select("name", "mean", "sha256");
  }
}
