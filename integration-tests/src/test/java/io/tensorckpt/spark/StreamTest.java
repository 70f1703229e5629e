package io.tensorckpt.spark;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorckpt.testing.Rows;
import io.tensorckpt.testing.SafetensorsBuilder;
import io.tensorckpt.testing.TrainingRunWriter;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import org.apache.commons.io.FileUtils;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.streaming.StreamingQuery;
import org.apache.spark.sql.streaming.Trigger;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class StreamTest {
  @TempDir Path directory;

  /** Each call is a new query on one stored state, as after a restart. */
  private Dataset<Row> runAvailableBatches(String... options) throws Exception {
    String sink = directory.resolve("sink").toString();
    Queries.getSession()
        .readStream()
        .format("tensorckpt")
        .options(Rows.parseOptions(options))
        .load(directory.resolve("run").toString())
        .writeStream()
        .trigger(Trigger.AvailableNow())
        .option("checkpointLocation", directory.resolve("state").toString())
        .start(sink)
        .awaitTermination();
    return Queries.getSession().read().parquet(sink);
  }

  /** Leaves the state of a driver that is killed between the offset log and the sink. */
  private void discardCommits() throws IOException {
    FileUtils.deleteDirectory(directory.resolve("state/commits").toFile());
    FileUtils.deleteDirectory(directory.resolve("sink").toFile());
  }

  @Test
  void availableNowDrainsTheBacklogInBoundedBatches() throws Exception {
    assertThat(runLimitedBatches(Trigger.AvailableNow())).containsExactly("2 3", "2 1", "1 0");
  }

  @Test
  @SuppressWarnings("deprecation")
  void triggerOnceIgnoresTheBatchLimit() throws Exception {
    assertThat(runLimitedBatches(Trigger.Once())).containsExactly("5 0");
  }

  /** Returns each batch's row count and backlog, for five checkpoints and a limit of two. */
  private List<String> runLimitedBatches(Trigger trigger) throws Exception {
    for (int i = 0; i < 5; i++) {
      new SafetensorsBuilder()
          .withTensor("w", i)
          .save(directory.resolve("m" + i + "/model.safetensors"));
    }
    StreamingQuery query =
        Queries.getSession()
            .readStream()
            .format("tensorckpt")
            .option("maxFilesPerTrigger", 2)
            .load(directory.toString())
            .writeStream()
            .format("noop")
            .trigger(trigger)
            .start();
    query.awaitTermination();
    return Arrays.stream(query.recentProgress())
        .map(it -> it.numInputRows() + " " + it.sources()[0].metrics().get("numFilesOutstanding"))
        .toList();
  }

  @Test
  void summaryIsReplayedAndStaysFailed() throws Exception {
    Path bad =
        new SafetensorsBuilder()
            .withTensor("w", 1, Double.NaN)
            .save(directory.resolve("run/step-2/model.safetensors"));
    new SafetensorsBuilder()
        .withTensor("w", 1, 2)
        .save(directory.resolve("run/step-1/model.safetensors"));
    runAvailableBatches("view=summary", "consecutive=true");
    discardCommits();
    FileUtils.deleteDirectory(bad.getParent().toFile());
    assertThat(
            Queries.collectLines(
                runAvailableBatches("view=summary", "consecutive=true"), "verdict"))
        .containsExactly("failed");
    new SafetensorsBuilder()
        .withTensor("w", 1, 2.1)
        .save(directory.resolve("run/step-3/model.safetensors"));
    new SafetensorsBuilder()
        .withTensor("w", 1, 2.2)
        .save(directory.resolve("run/step-4/model.safetensors"));
    assertThat(
            Queries.collectLines(
                runAvailableBatches("view=summary", "consecutive=true"), "verdict"))
        .containsExactly("failed", "failed");
  }

  @Test
  void relativesCannotBeStreamed() throws Exception {
    new TrainingRunWriter(directory.resolve("run")).save(10, 0.01);
    assertThatThrownBy(() -> runAvailableBatches("view=relatives"))
        .hasStackTraceContaining("view=relatives cannot be streamed");
  }

  @Test
  void eachStepIsComparedOnceWithTheOneBefore() throws Exception {
    TrainingRunWriter run = new TrainingRunWriter(directory.resolve("run"));
    Path first = run.save(10, 0.01);
    run.save(20, 0.01);
    SafetensorsBuilder.truncateLastByte(run.save(30, 0.01).resolve("model.safetensors"));
    assertThat(
            Queries.collectLines(
                runAvailableBatches("view=diff", "consecutive=true").where("name = 'w'"),
                "base_step",
                "step"))
        .containsExactly("10 20");
    FileUtils.deleteDirectory(first.toFile());
    run.save(30, 0.01);
    run.save(40, 0.01);
    assertThat(
            Queries.collectLines(
                runAvailableBatches("view=diff", "consecutive=true").where("name = 'w'"),
                "base_step",
                "step"))
        .containsExactlyInAnyOrder("10 20", "20 30", "30 40");
  }

  @Test
  void aBatchThatWasNotCommittedKeepsItsFindingsWhenItsFilesAreGone() throws Exception {
    Path bad =
        new SafetensorsBuilder()
            .withTensor("w", 1, Double.NaN)
            .save(directory.resolve("run/step-1/model.safetensors"));
    assertThat(Queries.collectLines(runAvailableBatches("view=findings"), "kind"))
        .containsExactly("nonfinite");
    discardCommits();
    Files.delete(bad);
    assertThat(Queries.collectLines(runAvailableBatches("view=findings"), "kind"))
        .containsExactly("nonfinite");
  }
}
