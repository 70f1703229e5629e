package io.tensorckpt.spark.write;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorckpt.write.ConcurrentWriteException;
import io.tensorckpt.write.FaultInjector;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.ObjectOutputStream;
import java.lang.management.ManagementFactory;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.UnaryOperator;
import org.apache.spark.TaskContext;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SaveMode;
import org.apache.spark.sql.SparkSession;

/**
 * Wherever a write is stopped, the directory is wholly old or wholly new, and the next write cleans
 * up.
 */
record CommitScenarios(SparkSession spark) {

  /** What a write finds in its directory, and what it makes of it. */
  enum Change {
    PADDLE_IN_AN_EMPTY_DIRECTORY,
    ONE_FILE_TO_ONE_FILE,
    ONE_FILE_TO_SHARDS,
    SHARDS_TO_SHARDS_OF_THE_SAME_NAMES
  }

  /** Stops the driver before its first change, then before its second, until it completes. */
  void crashAtEveryStep(OutputLocation root, Change change) throws IOException {
    boolean isPaddle = change == Change.PADDLE_IN_AN_EMPTY_DIRECTORY;
    String format = isPaddle ? "paddle" : "safetensors";
    long shardBytes =
        change == Change.ONE_FILE_TO_ONE_FILE ? Long.MAX_VALUE : OutputLocation.SHARD_BYTES;
    Dataset<Row> rows =
        spark
            .read()
            .format("tensorckpt")
            .option("remap", "^ => n.")
            .load(OutputLocation.NEW.directory());
    boolean hasOldShards = change == Change.SHARDS_TO_SHARDS_OF_THE_SAME_NAMES;
    Map<String, List<Object>> before =
        isPaddle
            ? Map.of()
            : (hasOldShards ? OutputLocation.NEW : OutputLocation.OLD).loadContent();
    Map<String, List<Object>> after = new TreeMap<>();
    OutputLocation.NEW.loadContent().forEach((name, tensor) -> after.put("n." + name, tensor));
    List<Boolean> committed = new ArrayList<>();
    for (boolean crashed = true; crashed; ) {
      OutputLocation location = root.child(change.name() + committed.size());
      if (hasOldShards) {
        location.withOld(OutputLocation.NEW, OutputLocation.SHARD_BYTES);
      } else if (!isPaddle) {
        location.withOld();
      }
      FaultInjector injector = FaultInjector.crashAfter(committed.size());
      crashed =
          FaultInjector.runUntilCrash(
              () -> location.write(rows, SaveMode.Overwrite, format, shardBytes, injector));
      Map<String, List<Object>> found = location.loadContent();
      assertThat(found).as(location.directory()).isIn(before, after);
      assertThat(location.loadAsTransformers()).isEqualTo(isPaddle ? Map.of() : found);
      committed.add(found.equals(after));
      if (!isPaddle || found.isEmpty()) {
        recover(location, format, found.isEmpty());
      }
    }
    assertThat(committed).isSorted().contains(false, true).hasSizeGreaterThan(3);
  }

  /** Sends SIGKILL to a driver in its own JVM that has an overwrite standing at each stage. */
  void killAtEachStage(List<OutputLocation> roots) throws IOException, InterruptedException {
    for (OutputLocation root : roots) {
      for (KillableDriverMain.Stage stage : KillableDriverMain.Stage.values()) {
        root.child(stage.name()).withOld();
      }
    }
    Process driver = startDriver();
    try (ObjectOutputStream input = new ObjectOutputStream(driver.getOutputStream());
        BufferedReader output = driver.inputReader()) {
      input.writeObject(roots);
      input.flush();
      List<String> outputLines = new ArrayList<>();
      assertThat(output.lines().peek(outputLines::add).anyMatch(KillableDriverMain.READY::equals))
          .as(() -> String.join("\n", outputLines))
          .isTrue();
      driver.destroyForcibly().waitFor();
    } finally {
      driver.destroyForcibly();
    }
    for (OutputLocation root : roots) {
      for (KillableDriverMain.Stage stage : KillableDriverMain.Stage.values()) {
        OutputLocation location = root.child(stage.name());
        assertThat(location.loadContent())
            .isEqualTo((stage.isCommitted ? OutputLocation.NEW : OutputLocation.OLD).loadContent());
        assertThat(location.loadAsTransformers()).isEqualTo(location.loadContent());
        assertThat(location.listUnreferencedFiles()).as(location.directory()).isNotEmpty();
        recover(location, "safetensors", false);
      }
    }
  }

  /** Each task fails once, with its shard begun. */
  void failEachTaskOnce(OutputLocation location) throws IOException {
    FaultInjectingSource.overwrite(
        spark,
        location.withOld(),
        () -> {
          if (TaskContext.get().attemptNumber() == 0) {
            throw new IOException("a passing fault");
          }
        });
    assertThat(location.loadContent()).isEqualTo(OutputLocation.NEW.loadContent());
    assertThat(location.listUnreferencedFiles()).isEmpty();
  }

  /** A second writer does all its work when the first is about to publish its index. */
  void commitConcurrentlyBeforeIndex(OutputLocation location) throws IOException {
    Dataset<Row> otherRows = OutputLocation.NEW.rows(spark).limit(1);
    AtomicBoolean overtaken = new AtomicBoolean();
    FaultInjector delayed =
        new FaultInjector(call -> {
          if (KillableDriverMain.Stage.BEFORE_THE_INDEX.isReachedBy(call)
              && !overtaken.getAndSet(true)) {
            location.write(otherRows, SaveMode.Overwrite, "safetensors", UnaryOperator.identity());
          }
        });
    location.withOld();
    assertThatThrownBy(() ->
            location.write(
                OutputLocation.NEW.rows(spark), SaveMode.Overwrite, "safetensors", delayed))
        .hasCauseInstanceOf(ConcurrentWriteException.class)
        .hasMessageContaining(location.directory());
    assertThat(location.loadContent()).hasSize(1);
    assertThat(location.listUnreferencedFiles()).isEmpty();
  }

  /** The next write stages its rows, so that the staging directory is used and cleared as well. */
  void recover(OutputLocation location, String format, boolean isEmpty) throws IOException {
    SaveMode mode = isEmpty ? SaveMode.ErrorIfExists : SaveMode.Overwrite;
    location.write(
        OutputLocation.OLD.rows(spark).coalesce(1),
        mode,
        format,
        Long.MAX_VALUE,
        UnaryOperator.identity());
    assertThat(location.loadContent()).isEqualTo(OutputLocation.OLD.loadContent());
    assertThat(location.listUnreferencedFiles()).as(location.directory()).isEmpty();
  }

  private static Process startDriver() throws IOException {
    List<String> command = new ArrayList<>();
    command.add(Path.of(System.getProperty("java.home"), "bin", "java").toString());
    ManagementFactory.getRuntimeMXBean().getInputArguments().stream()
        .filter(flag -> flag.startsWith("--add-"))
        .forEach(command::add);
    command.addAll(List.of("-Xmx1g", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"));
    command.addAll(List.of("-cp", System.getProperty("java.class.path")));
    command.add(KillableDriverMain.class.getName());
    ProcessBuilder builder = new ProcessBuilder(command).redirectErrorStream(true);
    builder.environment().put("AWS_EC2_METADATA_DISABLED", "true");
    builder.environment().put("SPARK_LOCAL_IP", "127.0.0.1");
    return builder.start();
  }
}
