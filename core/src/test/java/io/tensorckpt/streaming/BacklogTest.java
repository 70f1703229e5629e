package io.tensorckpt.streaming;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorckpt.finding.Finding;
import io.tensorckpt.finding.Severity;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.testing.Rows;
import io.tensorckpt.testing.SafetensorsBuilder;
import io.tensorckpt.testing.TrainingRunWriter;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.FileTime;
import java.util.List;
import java.util.zip.ZipEntry;
import java.util.zip.ZipOutputStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;

class BacklogTest {
  @TempDir Path directory;
  private StreamOffset offset = StreamOffset.START;

  private DirectoryPoller createPoller(String... options) {
    return Rows.ENGINE.createPoller(List.of(directory.toString()), Rows.parseOptions(options));
  }

  /** Returns the directories of the batch's checkpoints, its findings, and the backlog's size. */
  private String pollBatch(DirectoryPoller poller) {
    DirectoryPoller.Batch batch = poller.poll(offset);
    offset = StreamOffset.parse(batch.end().toJson());
    return "%s %s %d"
        .formatted(
            batch.checkpoints().stream()
                .map(it -> PathUtils.getFileName(PathUtils.getParent(it)))
                .distinct()
                .toList(),
            offset.findings().stream()
                .filter(it -> it.severity() != Severity.NOTE)
                .map(Finding::kind)
                .toList(),
            batch.backlog().getCheckpointCount());
  }

  private Path saveModel(String name, long modificationTime) throws IOException {
    Path file =
        new SafetensorsBuilder()
            .withTensor("w", 1, 2)
            .save(directory.resolve(name + "/model.safetensors"));
    return Files.setLastModifiedTime(file, FileTime.fromMillis(modificationTime));
  }

  @Test
  void oldestComeFirstAndADeletedOneIsReported() throws IOException {
    long size = Files.size(saveModel("d", 1000));
    saveModel("c", 2000);
    saveModel("b", 3000);
    Path deleted = saveModel("a", 4000);
    saveModel("e", 5000);
    DirectoryPoller poller = createPoller("view=findings", "maxBytesPerTrigger=" + (2 * size + 1));
    assertThat(pollBatch(poller)).isEqualTo("[c, d] [] 3");
    saveModel("f", 0);
    Files.delete(deleted);
    assertThat(pollBatch(poller)).isEqualTo("[b] [deleted_checkpoint] 1");
    assertThat(pollBatch(poller)).isEqualTo("[e] [] 0");
    assertThat(pollBatch(poller)).isEqualTo("[f] [] 0");
  }

  @Test
  @Timeout(value = 20, threadMode = Timeout.ThreadMode.SEPARATE_THREAD)
  void modelsOfAnArchiveAreInOneBatch() throws IOException {
    byte[] model = Files.readAllBytes(saveModel("first", 1000));
    Path archive = directory.resolve("models.zip");
    try (ZipOutputStream zip = new ZipOutputStream(Files.newOutputStream(archive))) {
      for (String name : List.of("a", "b")) {
        zip.putNextEntry(new ZipEntry(name + "/model.safetensors"));
        zip.write(model);
      }
    }
    Files.setLastModifiedTime(archive, FileTime.fromMillis(2000));
    saveModel("last", 3000);
    DirectoryPoller poller = createPoller("view=findings", "maxFilesPerTrigger=2");

    assertThat(pollBatch(poller)).isEqualTo("[first] [] 3");
    assertThat(pollBatch(poller)).isEqualTo("[a, b] [] 1");
    assertThat(pollBatch(poller)).isEqualTo("[last] [] 0");
  }

  @Test
  void manifestCoversTheModelsOfLaterBatches() throws IOException {
    saveModel("a", 1000);
    saveModel("b", 2000);
    Files.setLastModifiedTime(
        Files.writeString(
            directory.resolve("release.sha256"), "0".repeat(64) + "  b/model.safetensors"),
        FileTime.fromMillis(1000));
    DirectoryPoller poller = createPoller("view=findings", "maxFilesPerTrigger=1");

    assertThat(pollBatch(poller)).isEqualTo("[a] [] 1");
    assertThat(pollBatch(poller)).isEqualTo("[b] [digest_mismatch] 0");
  }

  @Test
  void stepsStayWholeAndInOrderAcrossRestarts() throws IOException {
    TrainingRunWriter run = new TrainingRunWriter(directory);
    for (int step = 1; step <= 12; step++) {
      run.save(step, step == 12 ? 0.2 : 0.01);
    }
    String[] options = {"view=findings", "consecutive=true", "maxFilesPerTrigger=1"};
    DirectoryPoller poller = createPoller(options);
    for (int step = 1; step <= 12; step++) {
      poller = step == 5 ? createPoller(options) : poller;
      assertThat(pollBatch(poller))
          .isEqualTo("[checkpoint-%d] [%s] %d", step, step == 12 ? "jump" : "", 2 * (12 - step));
    }
  }
}
