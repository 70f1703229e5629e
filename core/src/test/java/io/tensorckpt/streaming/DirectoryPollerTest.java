package io.tensorckpt.streaming;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.tuple;

import io.tensorckpt.audit.Gate;
import io.tensorckpt.audit.Interval;
import io.tensorckpt.audit.StepHistory;
import io.tensorckpt.audit.Summary;
import io.tensorckpt.audit.Verdict;
import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.checkpoint.DiscoveryResult;
import io.tensorckpt.checkpoint.Role;
import io.tensorckpt.finding.Finding;
import io.tensorckpt.finding.FindingKind;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.option.Defaults;
import io.tensorckpt.option.ReadOptions;
import io.tensorckpt.scan.CheckpointFinder;
import io.tensorckpt.scan.MicroBatchFiles;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.testing.Rows;
import io.tensorckpt.testing.SafetensorsBuilder;
import io.tensorckpt.testing.TrainingRunWriter;
import java.io.ByteArrayInputStream;
import java.io.File;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.AccessDeniedException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.FileTime;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Predicate;
import java.util.stream.Stream;
import org.apache.commons.io.FileUtils;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class DirectoryPollerTest {
  @TempDir Path directory;
  private String stored = StreamOffset.START.toJson();

  private static StreamOffset parse(String json) throws IOException {
    return StreamOffset.parse(
        new ByteArrayInputStream(json.getBytes(StandardCharsets.UTF_8)), "the offset");
  }

  /** Polls as a new process would, from the stored offset. */
  private List<String> pollOnce(int timeoutSeconds, String... extraOptions) throws IOException {
    Map<String, String> options = new HashMap<>(Rows.parseOptions(extraOptions));
    options.putAll(
        Rows.parseOptions("view=findings", "consecutive=true", "patience=" + timeoutSeconds));
    StreamOffset start = parse(stored);
    DirectoryPoller.Batch batch =
        Rows.ENGINE.createPoller(List.of(directory.toString()), options).poll(start);
    stored = batch.end().toJson();
    return Stream.concat(
            batch.checkpoints().stream()
                .map(path -> PathUtils.getFileName(PathUtils.getParent(path)))
                .distinct(),
            batch.end().equals(start)
                ? Stream.empty()
                : batch.end().findings().stream().map(it -> it.step() + " " + it.kind()))
        .toList();
  }

  @Test
  void historySurvivesRestartsAndDeletions() throws IOException {
    TrainingRunWriter run = new TrainingRunWriter(directory);
    assertThat(pollOnce(600)).isEmpty();
    List<Path> kept = new ArrayList<>();
    for (int step = 10; step < 200; step += 10) {
      kept.add(run.save(step, 0.01));
      if (kept.size() > 2) {
        FileUtils.deleteDirectory(kept.remove(0).toFile());
      }
      assertThat(pollOnce(600)).containsExactly("checkpoint-" + step);
      assertThat(pollOnce(600)).isEmpty();
    }
    assertThat(parse(stored).seen()).hasSize(6);
    assertThat(parse(stored).context()).hasSize(3);
    run.save(200, 0.2);
    assertThat(pollOnce(600)).containsExactly("checkpoint-200", "200 jump");
  }

  @Test
  void anUnfinishedStepWaitsAndThenIsAFinding() throws IOException {
    TrainingRunWriter run = new TrainingRunWriter(directory);
    run.save(10, 0.01);
    Path log = run.save(20, 0.01).resolve("trainer_state.json");
    Files.delete(log);
    Files.move(run.save(25, 0.01), directory.resolve("tmp-checkpoint-25"));
    assertThat(pollOnce(600)).containsExactly("checkpoint-10");
    Files.writeString(log, "{}");
    SafetensorsBuilder.truncateLastByte(run.save(30, 0.01).resolve("model.safetensors"));
    assertThat(pollOnce(600)).containsExactly("checkpoint-20");
    assertThat(pollOnce(0)).containsExactly("checkpoint-30", "30 unreadable");
    run.save(40, 0.01);
    assertThat(pollOnce(600)).containsExactly("checkpoint-40");
  }

  @Test
  void pendingStepThatIsDeletedFailsItsRun() throws IOException {
    TrainingRunWriter run = new TrainingRunWriter(directory);
    run.save(5, 0.01);
    run.save(10, 0.01);
    assertThat(pollOnce(600)).containsExactly("checkpoint-5", "checkpoint-10");
    Path pending = run.save(20, 0.01);
    SafetensorsBuilder.truncateLastByte(pending.resolve("model.safetensors"));
    assertThat(pollOnce(600)).isEmpty();
    FileUtils.deleteDirectory(pending.toFile());
    assertThat(pollOnce(600)).containsExactly("null deleted_checkpoint");
    assertThat(pollOnce(600)).isEmpty();

    run.save(30, 0.01);
    assertThat(pollOnce(600)).containsExactly("checkpoint-30");
    assertThat(parse(stored).summaries())
        .extracting(Summary::checkpoint, Summary::verdict, Summary::passed, Summary::errorCount)
        .containsExactly(tuple("file:" + directory, Verdict.FAILED, false, 1L));
  }

  @Test
  void stepAfterDeletedOneIsNotComparedWithBase(@TempDir Path initialDirectory) throws IOException {
    String base = "base=" + new TrainingRunWriter(initialDirectory).save(0, 0);
    TrainingRunWriter run = new TrainingRunWriter(directory);
    Path first = run.save(10, 0.01);
    assertThat(pollOnce(0, base)).containsExactly("checkpoint-10");
    FileUtils.deleteDirectory(first.toFile());
    run.save(20, 0.01);
    run.save(30, 0.01);
    assertThat(pollOnce(0, base))
        .containsExactly("checkpoint-20", "checkpoint-30", "20 not_audited");
  }

  @Test
  void modifiedAfterKeepsHistory() throws IOException {
    TrainingRunWriter run = new TrainingRunWriter(directory);
    for (int step = 10; step <= 30; step += 10) {
      for (File file : FileUtils.listFiles(run.save(step, 0.01).toFile(), null, false)) {
        Files.setLastModifiedTime(file.toPath(), FileTime.fromMillis(0));
      }
    }
    String option = "modifiedAfter=2001-01-01";
    assertThat(pollOnce(0, option)).isEmpty();
    assertThat(parse(stored)).isEqualTo(StreamOffset.START);
    run.save(40, 0.2);
    assertThat(pollOnce(0, option)).containsExactly("checkpoint-40", "40 jump");
    assertThat(pollOnce(0, option)).isEmpty();
  }

  @Test
  void directoryThatCannotBeListedIsInOneBatch() {
    FileReadException denied =
        FileReadException.of("file:/run/private", new AccessDeniedException("private"));
    Checkpoint failed =
        new Checkpoint(
            denied.file(),
            Role.MODEL,
            false,
            List.of(),
            List.of(),
            List.of(),
            List.of(),
            List.of(),
            List.of(denied));
    DiscoveryResult found = new DiscoveryResult("file:/run", List.of(failed), List.of());
    DiscoveryResult batch =
        new MicroBatchFiles(file -> true, file -> false).selectCheckpoints(found);
    assertThat(batch.checkpoints()).extracting(Checkpoint::failure).containsExactly(denied);
    Predicate<StoredFile> isOld = FileIds.matchIds(FileIds.computeIds(batch.files()));
    assertThat(new MicroBatchFiles(isOld.negate(), isOld).selectCheckpoints(found).checkpoints())
        .isEmpty();
  }

  @Test
  void renamedPendingFileIsNotADeletion() throws IOException {
    Path partial =
        new SafetensorsBuilder()
            .withTensor("w", 1, 2)
            .save(directory.resolve("step-1.x7Fq/model.safetensors"));
    byte[] complete = Files.readAllBytes(partial);
    SafetensorsBuilder.truncateLastByte(partial);
    assertThat(pollOnce(600)).isEmpty();
    assertThat(parse(stored).pendingCheckpoints()).hasSize(1);
    Files.write(partial, complete);
    Files.move(partial.getParent(), directory.resolve("step-1"));
    assertThat(pollOnce(600)).containsExactly("step-1");
  }

  @Test
  void replayedBatchHasAFailureForEachDeletedCheckpoint() throws IOException {
    SafetensorsBuilder.ofNames("w").save(directory.resolve("a/model.safetensors"));
    Path deleted = SafetensorsBuilder.ofNames("w").save(directory.resolve("b/model.safetensors"));
    List<String> paths = List.of(directory.toString());
    Map<String, String> options = Rows.parseOptions("view=stats");
    StreamOffset end = Rows.ENGINE.createPoller(paths, options).poll(StreamOffset.START).end();
    Files.delete(deleted);

    MicroBatchFiles files = DirectoryPoller.getBatchFiles(StreamOffset.START, parse(end.toJson()));
    ReadOptions parsed = ReadOptions.parse(paths, options, Defaults.WITHOUT_SPARK);
    DiscoveryResult found =
        new CheckpointFinder(Rows.ENGINE.executor(), parsed, files)
            .findStored(parsed.loaded(), path -> true);
    assertThat(files.selectCheckpoints(found).checkpoints())
        .extracting(Checkpoint::path, it -> it.failure() != null)
        .containsExactly(
            tuple("file:" + directory.resolve("a/model.safetensors"), false),
            tuple("file:" + deleted, true));
  }

  /** Users store offsets. If this fails, fix the code; fixtures/make_offset.sh wrote the file. */
  @Test
  void version2StillOpens() throws IOException {
    String json = Files.readString(Path.of("src/test/resources/stored/position-2.json")).strip();
    StreamOffset offset = parse(json);
    String run = "file:/tmp/tensorckpt-offset";
    String pending = run + "/checkpoint-1000/model.safetensors";
    assertThat(offset.pendingCheckpoints()).isEqualTo(Map.of(pending, pending));
    assertThat(offset.seen()).hasSize(5).containsAll(offset.context());
    assertThat(
            offset
                .histories()
                .historiesByCheckpoint()
                .get(run + "/checkpoint-500/model.safetensors")
                .intervals())
        .extracting(Interval::step)
        .containsExactly(200L, 300L, 500L);
    assertThat(offset.findings())
        .extracting(Finding::step, Finding::kind)
        .containsExactly(tuple(400L, FindingKind.NONFINITE), tuple(500L, FindingKind.NONFINITE));
    assertThat(offset.findFailedRuns(Gate.DEFAULT))
        .isEqualTo(offset.summaries())
        .extracting(Summary::checkpoint, Summary::verdict, Summary::errorCount)
        .containsExactly(tuple(run, Verdict.FAILED, 2L));
    assertThat(parse(offset.toJson())).isEqualTo(offset);
    assertThatThrownBy(() -> parse(json.replace("failed", "unknown")))
        .isInstanceOf(InvalidDataException.class);
    for (int length = 0; length < json.length(); length++) {
      String prefix = json.substring(0, length);
      assertThatThrownBy(() -> parse(prefix)).isInstanceOf(InvalidDataException.class);
    }
  }

  /** Users store offsets. If this fails, fix the code and do not change the file. */
  @Test
  void versionOneStillOpens() throws IOException {
    String json = Files.readString(Path.of("src/test/resources/stored/position-1.json")).strip();
    StreamOffset offset = parse(json);
    assertThat(offset.seen())
        .contains(
            FileIds.computeId(
                new StoredFile(
                    "s3a://runs/checkpoint-20/model.safetensors",
                    1000,
                    1_700_000_000_000L,
                    "",
                    null)));
    assertThat(offset.histories().historiesByCheckpoint().values())
        .extracting(StepHistory::intervals)
        .contains(List.of(new Interval(10, 20, 0.25)));
    assertThat(offset.findings())
        .singleElement()
        .extracting(Finding::kind)
        .isEqualTo(FindingKind.JUMP);
    assertThat(offset.findFailedRuns(Gate.DEFAULT))
        .extracting(Summary::verdict)
        .containsExactly(Verdict.FAILED);
    assertThat(parse(offset.toJson())).isEqualTo(offset);
    assertThatThrownBy(() -> parse("{\"version\": 3, \"seen\": \"\"}"))
        .hasMessageContaining("newer");
    for (int cut = 0; cut < json.length(); cut++) {
      String part = json.substring(0, cut);
      assertThatThrownBy(() -> parse(part)).isInstanceOf(InvalidDataException.class);
    }
  }
}
