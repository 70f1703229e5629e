package io.tensorckpt.write;

import static io.tensorckpt.write.WriteOptions.Format.PADDLE;
import static io.tensorckpt.write.WriteOptions.Format.SAFETENSORS;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorckpt.exec.Batches;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.tensor.Tensor;
import io.tensorckpt.testing.ExpectedValues;
import io.tensorckpt.testing.TestCheckpoints;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

class WriteJobTest {
  private static final Tensor SMALL = WriteRunner.createRandomTensor(DType.FLOAT32, 2, 3);
  private static final Map<String, Tensor> OLD =
      Map.of("old", WriteRunner.createRandomTensor(DType.INT8, 5));
  private static final Map<String, Tensor> NEW =
      Map.of("a", WriteRunner.createRandomTensor(DType.FLOAT16, 600), "b", SMALL);

  @TempDir Path root;
  private Path out;

  @BeforeEach
  void createOutputDirectory() throws IOException {
    out = Files.createDirectory(root.resolve("out"));
  }

  @Test
  void variableFilesEqualPaddleOutput() throws IOException {
    Path types = TestCheckpoints.FIXTURES.resolve("paddle/types");
    WriteRunner.to(out, PADDLE).write(TestCheckpoints.loadTensors(types));
    assertThat(WriteRunner.listFiles(types))
        .hasSizeGreaterThan(10)
        .allSatisfy(
            name -> assertThat(out.resolve(name)).hasSameBinaryContentAs(types.resolve(name)));
  }

  @ParameterizedTest
  @ValueSource(
      strings = {"../x", "a/../../x", "/x", "", "..", "a//b", "a/", "..\\x", "link/x", "b/c"})
  void rejectsPaddleNameOutsideOutputDirectory(String name) throws IOException {
    Files.createSymbolicLink(out.resolve("link"), Files.createDirectory(root.resolve("other")));
    assertThatThrownBy(() -> WriteRunner.to(out, PADDLE).write(Map.of(name, SMALL, "b", SMALL)))
        .hasMessageContaining("its name cannot be a file's");
    assertThat(WriteRunner.listFiles(root)).isEmpty();
  }

  @ParameterizedTest
  @ValueSource(strings = {"__model__", "notes.txt", ".tensorckpt"})
  void rejectsVariableNameOfExistingFile(String name) throws IOException {
    Files.writeString(out.resolve("notes.txt"), "mine");
    assertThatThrownBy(() -> WriteRunner.to(out, PADDLE).write(Map.of(name, SMALL)))
        .hasMessageContaining(name);
    assertThat(out.resolve("notes.txt")).hasContent("mine");
  }

  @Test
  void variablesMayHaveTheNamesOfPaddlesOtherFiles() throws IOException {
    Map<String, Tensor> tensors = Map.of("params", SMALL, "model", SMALL, "__params__", SMALL);
    WriteRunner.to(out, PADDLE).write(tensors);
    assertHolds(tensors);
  }

  @ParameterizedTest
  @CsvSource({
    "SAFETENSORS, w, complex128, no dtype complex128",
    "SAFETENSORS, w, float4_e2m1fn, inside a byte",
    "SAFETENSORS, __metadata__, int8, reserves",
    "PADDLE, w, int4, no dtype int4"
  })
  void rejectsTensorThatFormatCannotStore(
      WriteOptions.Format format, String name, String dtype, String words) throws IOException {
    Map<String, Tensor> tensors =
        Map.of(name, WriteRunner.createRandomTensor(DType.parse(dtype), 3));
    assertThatThrownBy(() -> WriteRunner.to(out, format).write(tensors))
        .hasMessageContainingAll(name, words);
    assertThat(out).isEmptyDirectory();
  }

  @ParameterizedTest
  @CsvSource({"0, repeated", "2, overlap", "4, elements 3 to 3", "3, elements 6 to 7"})
  void rejectsChunkGapsAndOverlaps(long offset, String words) throws IOException {
    WriteRunner.to(out, SAFETENSORS).write(OLD);
    List<String> before = WriteRunner.listFiles(out);
    List<RowStager.Row> rows = List.of(createChunkRow(0), createChunkRow(offset));
    for (Map<String, Tensor> expected :
        List.of(OLD, Map.of("w", WriteRunner.createRandomTensor(DType.INT8, 8)))) {
      assertThatThrownBy(() ->
              WriteRunner.to(out, SAFETENSORS).expecting(expected).writePartitions(List.of(rows)))
          .hasMessageContainingAll("'w'", words);
    }
    assertThat(WriteRunner.listFiles(out)).containsExactlyInAnyOrderElementsOf(before);
    assertHolds(OLD);
  }

  @Test
  void rowsThatWereExpectedAreNotCopied() throws IOException {
    WriteRunner.to(out, SAFETENSORS).write(OLD);
    WriteRunner.to(out, SAFETENSORS)
        .expecting(NEW)
        .afterTasks(() -> {
          throw new AssertionError("a task copied them");
        })
        .write(NEW);
    assertHolds(NEW);
  }

  @Test
  void incorrectPreallocationDoesNotChangeOutput() throws IOException {
    Tensor large = NEW.get("a");
    for (Map<String, Tensor> expected :
        List.of(
            OLD,
            Map.of("a", large),
            Map.of("a", large, "b", large),
            Map.of("a", large, "b", SMALL, "c", SMALL),
            Map.of("a", large, "b", WriteRunner.createRandomTensor(DType.INT32, 2, 3)))) {
      WriteRunner.to(out, SAFETENSORS).expecting(expected).write(NEW);
      assertHolds(NEW);
    }
  }

  @Test
  void noRowsDoNotReplaceACheckpoint() throws IOException {
    WriteRunner.to(out, SAFETENSORS).write(OLD);
    assertThatThrownBy(() -> WriteRunner.to(out, SAFETENSORS).write(Map.of()))
        .hasMessageContaining("no tensors");
    assertHolds(OLD);
  }

  @Test
  void overwriteDeletesLinksAndKeepsTheirTargets() throws IOException {
    Path store = root.resolve("store");
    WriteRunner.to(store, SAFETENSORS).write(OLD);
    Files.createSymbolicLink(out.resolve("model.safetensors"), store.resolve("model.safetensors"));
    WriteRunner.to(out, SAFETENSORS).write(NEW);
    ExpectedValues.assertLoads(store, ExpectedValues.formatLines(OLD));
    assertHolds(NEW);
  }

  @Test
  void paddleRefusesToOverwrite() throws IOException {
    WriteRunner.to(out, PADDLE).write(OLD);
    assertThatThrownBy(() -> WriteRunner.to(out, PADDLE).write(NEW)).hasMessageContaining("safely");
    assertHolds(OLD);
  }

  @Test
  void aGlobSeesCommittedShardsOnly() throws IOException {
    WriteRunner.to(out, SAFETENSORS).write(OLD);
    Path glob = out.resolve("*.safetensors");
    WriteRunner.to(out, SAFETENSORS)
        .afterTasks(() -> ExpectedValues.assertLoads(glob, ExpectedValues.formatLines(OLD)))
        .write(NEW);
    ExpectedValues.assertLoads(glob, ExpectedValues.formatLines(NEW));
  }

  @Test
  void largeWorkIsPartitionedEvenly() {
    List<Long> gigabytes = Stream.of(3L, 1L, 1L, 1L, 1L, 1L).map(size -> size << 30).toList();
    assertThat(Batches.partitionEvenly(gigabytes, size -> size, 2))
        .extracting(List::size)
        .containsExactly(2, 4);
    assertThat(Batches.partitionEvenly(List.of(5L, 0L, 5L), size -> size, 8)).hasSize(1);
  }

  private static RowStager.Row createChunkRow(long offset) {
    return new RowStager.Row(
        new TensorChunk.Span("w", DType.INT8, Shape.of(8), offset, 3), new byte[3]);
  }

  private void assertHolds(Map<String, Tensor> tensors) {
    ExpectedValues.assertLoads(out, ExpectedValues.formatLines(tensors));
  }
}
