package io.tensorckpt.checkpoint;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorckpt.format.ConfigFiles;
import io.tensorckpt.format.Limits;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.FailureKind;
import io.tensorckpt.testing.Rows;
import io.tensorckpt.testing.SafetensorsBuilder;
import io.tensorckpt.testing.TestCheckpoints;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Set;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class DiscoveryTest {
  private static final String FIRST = "model-00001-of-00002.safetensors";
  private static final String SECOND = "model-00002-of-00002.safetensors";
  private static final String INDEX = "model.safetensors.index.json";
  private static final String WEIGHT_MAP =
      "{\n\"weight_map\": {\n\"a\": \"" + FIRST + "\",\n\"b\": \"" + SECOND + "\"\n}\n}\n";

  @TempDir Path directory;

  @Test
  void findsModelsByContentInNaturalOrder() throws IOException {
    SafetensorsBuilder.ofNames("a").save(directory.resolve("step-10/weights.dat"));
    SafetensorsBuilder.ofNames("b").save(directory.resolve("step-9/model.bin"));
    SafetensorsBuilder.ofNames("c").save(directory.resolve(".cache/model.safetensors"));
    SafetensorsBuilder.ofNames("d").save(directory.resolve("_temporary/model.safetensors"));
    Files.writeString(directory.resolve("step-9/config.json"), "{}");
    Files.writeString(directory.resolve("step-9/model.pte"), "weights");
    assertThat(describeCheckpoints(directory))
        .containsExactly("step-9/model.bin [b]", "step-10/weights.dat [a]");
  }

  @Test
  void listsTensorOmittedFromIndex() throws IOException {
    saveShards(directory);
    SafetensorsBuilder.ofNames("a", "extra", "b").save(directory.resolve(SECOND));
    Files.writeString(directory.resolve(INDEX), WEIGHT_MAP);
    assertThat(describeCheckpoints(directory)).containsExactly(INDEX + " [a, b, extra]");
    assertThat(describeCheckpoints(directory.resolve(SECOND)))
        .containsExactly(SECOND + " [a, extra, b]");
    assertThat(Rows.formatRows(Rows.of(directory, "view=stats", "onError=row"), "name"))
        .contains("a#2");
  }

  @Test
  void readsAnIndexWithPythonsNan() throws IOException {
    saveShards(directory);
    Files.writeString(
        directory.resolve(INDEX), "{\"metadata\": {\"loss\": NaN}," + WEIGHT_MAP.substring(1));
    assertThat(describeCheckpoints(directory)).containsExactly(INDEX + " [a, b]");
  }

  @Test
  void checkpointPathLoadsSameCheckpoint() throws IOException {
    Path specialDirectory = directory.resolve("run [1] {a,b} 50% #x");
    saveShards(specialDirectory);
    SafetensorsBuilder.ofNames("c").save(specialDirectory.resolve("other*.safetensors"));
    List<Checkpoint> checkpoints = TestCheckpoints.discover(specialDirectory).checkpoints();
    assertThat(checkpoints).hasSize(2);
    for (Checkpoint each : checkpoints) {
      assertThat(
              CheckpointDiscovery.discover(List.of(each.path()), TestCheckpoints.ACCESS)
                  .checkpoints())
          .map(this::describeCheckpoint)
          .containsExactly(describeCheckpoint(each));
    }
  }

  @Test
  void reportsMissingShard() throws IOException {
    SafetensorsBuilder.ofNames("a").save(directory.resolve(FIRST));
    assertFails(directory, directory.resolve(SECOND).toString(), "missing");
    Files.writeString(directory.resolve(INDEX), WEIGHT_MAP);
    assertFails(directory, SECOND, INDEX, "missing");
  }

  @Test
  void rejectsShardsInconsistentWithIndex() throws IOException {
    saveShards(directory);
    SafetensorsBuilder.ofNames("a").save(directory.resolve(SECOND));
    assertFails(directory, FIRST, SECOND, "tensor 'a'");
    Files.writeString(directory.resolve(INDEX), WEIGHT_MAP);
    assertFails(directory, SECOND, INDEX, "tensor 'b'", "missing");
  }

  @Test
  void rejectsIndexPathOutsideDirectory() throws IOException {
    saveShards(directory);
    Path inner = Files.createDirectory(directory.resolve("inner"));
    Files.writeString(inner.resolve(INDEX), WEIGHT_MAP.replace("model-", "../model-"));
    assertFails(inner, INDEX, "outside");
  }

  @Test
  void truncatedShardErrorNamesShardAndIndex() throws IOException {
    saveShards(directory);
    Files.writeString(directory.resolve(INDEX), WEIGHT_MAP);
    Path truncated = SafetensorsBuilder.truncateLastByte(directory.resolve(SECOND));
    assertThatThrownBy(() -> TestCheckpoints.loadTensors(directory))
        .message()
        .contains(truncated.toString(), "truncated")
        .containsOnlyOnce(INDEX);
  }

  @ParameterizedTest
  @CsvSource({
    "model.safetensors, version https://git-lfs.github.com/spec/v1, git lfs pull",
    "pytorch_model.bin, <!DOCTYPE html><html>, HTML page",
    "model.gguf, '', empty",
    "model.onnx, some words, unrecognized",
    "model.safetensors.index.json, '{\"weight_map\": {', truncated",
    "model.safetensors.index.json, '{\"weight_map\": {\"a\": \"\\ud800\"}}', not valid text",
    "__model__, '', empty",
    "tf_model.h5, weights, unrecognized",
    "model.pte, weights, ExecuTorch weights are unsupported",
    "model.pt.gz, weights, unrecognized",
    "model.pt.xz, weights, Compressed weights are unsupported",
    "config.json, {}, no checkpoint was found"
  })
  void reportsCauseOfUnreadableFile(String name, String content, String cause) throws IOException {
    Files.writeString(directory.resolve(name), content);
    assertFails(directory, directory.toString(), cause);
  }

  @Test
  void rejectsEmptyPaddleVariable() throws IOException {
    Files.copy(
        TestCheckpoints.FIXTURES.resolve("paddle/variables/fc_2"), directory.resolve("fc_0.w_0"));
    Files.createFile(directory.resolve("_SUCCESS"));
    Files.createFile(directory.resolve("train.log"));
    assertThat(TestCheckpoints.loadTensors(directory)).containsOnlyKeys("fc_0.w_0");
    Files.createFile(directory.resolve("fc_0.b_0"));
    assertFails(directory, "fc_0.b_0", "empty");
  }

  @ParameterizedTest
  @CsvSource({"fc_0.w_0, 0, empty", "fc_0.w_0, 5, truncated", "weight, 12, truncated"})
  void rejectsSingleTruncatedPaddleVariable(String name, int length, String cause)
      throws IOException {
    SafetensorsBuilder.ofNames("a").save(directory.resolve("model.safetensors"));
    Files.write(directory.resolve(name), new byte[length]);
    assertFails(directory, name, cause);
  }

  @Test
  void variablesBesideOtherModelsUseVariablesPath() throws IOException {
    Path variable = TestCheckpoints.FIXTURES.resolve("paddle/variables/fc_2");
    Files.copy(variable, directory.resolve("fc_0.w_0"));
    Files.copy(variable, Files.createDirectory(directory.resolve("best")).resolve("fc_1.w_0"));
    Files.writeString(directory.resolve("best/train.log"), "done");
    SafetensorsBuilder.ofNames("a").save(directory.resolve("weights.dat"));
    String variables = "{variables} [fc_0.w_0]";
    assertThat(describeCheckpoints(directory))
        .containsExactly("best [fc_1.w_0]", "weights.dat [a]", variables);

    Path variablesPath = directory.resolve("{variables}");
    assertThat(describeCheckpoints(variablesPath)).containsExactly(variables);
    DiscoveryFilter filter = new DiscoveryFilter(("file:" + variablesPath)::equals, file -> true);
    FormatDetector inspector = new FormatDetector(Limits.DEFAULT, false);
    DiscoveryResult filtered =
        CheckpointDiscovery.discover(
            List.of(directory.toString()),
            new ConfigFiles(TestCheckpoints.ACCESS, Set.of()),
            filter,
            files -> inspector.scan(files, TestCheckpoints.ACCESS));
    assertThat(filtered.checkpoints()).map(this::describeCheckpoint).containsExactly(variables);

    Files.delete(directory.resolve("fc_0.w_0"));
    assertFails(variablesPath, "no checkpoint was found");
  }

  @Test
  void reportsGlobWithoutCheckpoint() throws IOException {
    Path model = SafetensorsBuilder.ofNames("a").save(directory.resolve("a/model.safetensors"));
    Files.writeString(directory.resolve("notes.txt"), "notes");
    assertThat(
            CheckpointDiscovery.discover(
                    List.of(model.toString(), directory + "/*.txt"), TestCheckpoints.ACCESS)
                .checkpoints())
        .map(each -> each.failure() == null ? null : each.failure().kind())
        .containsExactly(FailureKind.NOT_FOUND, null);
  }

  @Test
  void rejectsNonexistentPath() {
    assertFails(directory.resolve("absent*"), "absent*", "does not exist");
  }

  @Test
  void readsTheHuggingFaceCache() throws IOException {
    SafetensorsBuilder.ofNames("a").save(directory.resolve("blobs/1f"));
    SafetensorsBuilder.ofNames("b").save(directory.resolve("blobs/2e"));
    Files.writeString(directory.resolve("blobs/3d"), WEIGHT_MAP);
    Path snapshot = Files.createDirectories(directory.resolve("snapshots/main"));
    Files.createSymbolicLink(snapshot.resolve(FIRST), Path.of("../../blobs/1f"));
    Files.createSymbolicLink(snapshot.resolve(SECOND), Path.of("../../blobs/2e"));
    Files.createSymbolicLink(snapshot.resolve(INDEX), Path.of("../../blobs/3d"));
    assertThat(describeCheckpoints(snapshot))
        .containsExactly("snapshots/main/" + INDEX + " [a, b]");
    Files.delete(directory.resolve("blobs/2e"));
    assertFails(snapshot, SECOND, "missing");
  }

  @Test
  void terminatesOnSymlinkCycle() throws IOException {
    SafetensorsBuilder.ofNames("a").save(directory.resolve("run/model.safetensors"));
    Files.createSymbolicLink(directory.resolve("run/up"), directory);
    Files.createSymbolicLink(directory.resolve("self"), directory.resolve("self"));
    assertThat(describeCheckpoints(directory)).containsExactly("run/model.safetensors [a]");
  }

  private static void saveShards(Path outputDirectory) throws IOException {
    SafetensorsBuilder.ofNames("a").save(outputDirectory.resolve(FIRST));
    SafetensorsBuilder.ofNames("b").save(outputDirectory.resolve(SECOND));
  }

  private static void assertFails(Path path, String... words) {
    assertThatThrownBy(() -> TestCheckpoints.loadTensors(path))
        .isInstanceOf(FileReadException.class)
        .hasMessageContainingAll(words);
  }

  private List<String> describeCheckpoints(Path path) {
    return TestCheckpoints.discover(path).checkpoints().stream()
        .map(this::describeCheckpoint)
        .toList();
  }

  private String describeCheckpoint(Checkpoint checkpoint) {
    assertThat(checkpoint.failure()).isNull();
    return checkpoint.path().replace("file:" + directory + "/", "")
        + " "
        + checkpoint.tensors().stream().map(TensorDescriptor::name).toList();
  }
}
