package io.tensorckpt.format.paddle;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.checkpoint.DiscoveryResult;
import io.tensorckpt.testing.ExpectedValues;
import io.tensorckpt.testing.TestCheckpoints;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.List;
import java.util.Set;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;
import org.junit.jupiter.params.provider.ValueSource;

class PaddleFormatTest {
  private static final Path FIXTURES = TestCheckpoints.FIXTURES.resolve("paddle");

  @TempDir Path directory;

  static Set<String> fixtures() throws IOException {
    return ExpectedValues.read("paddle.tsv").keySet();
  }

  @ParameterizedTest
  @MethodSource("fixtures")
  void readsValuesWrittenByPaddle(String fixture) throws IOException {
    ExpectedValues.assertLoads(FIXTURES.resolve(fixture), readExpectedValues(fixture));
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "jit/model.json",
        "jit/model.pdiparams",
        "pdmodel/net.pdmodel",
        "pdmodel/net.pdiparams",
        "fluid/__model__",
        "fluid_combined/__model__",
        "fluid_combined/__params__",
        "pir_separate/__model__.json"
      })
  void loadsModelFromProgramOrParameters(String file) throws IOException {
    ExpectedValues.assertLoads(
        FIXTURES.resolve(file), readExpectedValues(file.substring(0, file.indexOf('/'))));
  }

  @ParameterizedTest
  @ValueSource(strings = {"jit", "pdmodel", "fluid", "fluid_combined", "pir_separate", "variables"})
  void discoversOneReloadableCheckpointPerDirectory(String fixture) throws IOException {
    List<Checkpoint> discovered = TestCheckpoints.discover(FIXTURES.resolve(fixture)).checkpoints();
    assertThat(discovered).hasSize(1);
    ExpectedValues.assertLoads(
        Path.of(discovered.get(0).path().substring("file:".length())), readExpectedValues(fixture));
  }

  @Test
  void skipsTrainingProgram() {
    DiscoveryResult discovered = TestCheckpoints.discover(FIXTURES.resolve("training"));
    assertThat(discovered.skippedFiles())
        .extracting(file -> file.file().name())
        .contains("net.pdmodel");
  }

  @Test
  void numbersCombinedParametersWithoutProgram() throws IOException {
    copyFixture("pdmodel");
    Files.delete(directory.resolve("net.pdmodel"));
    assertThat(TestCheckpoints.loadTensors(directory).keySet()).containsExactly("0", "1", "2", "3");
  }

  @Test
  void rejectsMoreTensorsThanProgramLists() throws IOException {
    copyFixture("pdmodel");
    byte[] extra = Files.readAllBytes(FIXTURES.resolve("fluid/Fc"));
    Files.write(directory.resolve("net.pdiparams"), extra, StandardOpenOption.APPEND);
    assertThatThrownBy(() -> TestCheckpoints.loadTensors(directory))
        .hasMessageContaining("more data than the 4");
  }

  @Test
  void reportsMissingVariableWithProgramPath() throws IOException {
    copyFixture("fluid");
    Files.delete(directory.resolve("_x"));
    assertThat(TestCheckpoints.discover(directory).checkpoints()).hasSize(1);
    assertThatThrownBy(() -> TestCheckpoints.loadTensors(directory))
        .hasMessageContainingAll("/_x", "missing", "__model__");
  }

  @Test
  void rejectsVariableOutsideDirectory() throws IOException {
    copyFixture("pir_separate");
    Path program = directory.resolve("__model__.json");
    Files.writeString(program, Files.readString(program).replace("\"_x\"", "\"../_x\""));
    assertThatThrownBy(() -> TestCheckpoints.loadTensors(program)).hasMessageContaining("outside");
  }

  @Test
  void rejectsSelectedRowsAndDistributedCheckpoints() {
    Path unsupported = TestCheckpoints.FIXTURES.resolve("paddle-refused");
    assertThatThrownBy(() -> TestCheckpoints.loadTensors(unsupported.resolve("rows")))
        .hasMessageContaining("SelectedRows");
    assertThatThrownBy(() -> TestCheckpoints.loadTensors(unsupported.resolve("distributed")))
        .hasMessageContaining("Paddle's distributed checkpoints");
  }

  private static List<String> readExpectedValues(String fixture) throws IOException {
    return ExpectedValues.read("paddle.tsv").getOrDefault(fixture, List.of());
  }

  private void copyFixture(String fixture) throws IOException {
    try (Stream<Path> files = Files.list(FIXTURES.resolve(fixture))) {
      for (Path file : files.toList()) {
        Files.copy(file, directory.resolve(file.getFileName()));
      }
    }
  }
}
