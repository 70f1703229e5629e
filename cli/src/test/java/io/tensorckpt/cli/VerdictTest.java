package io.tensorckpt.cli;

import static org.assertj.core.api.Assertions.assertThat;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class VerdictTest {
  @TempDir Path directory;

  @Test
  void failOnChoosesTheLevel() throws IOException {
    Path odd = new Weights().with("w", 0, 3e30f).save(directory.resolve("odd.safetensors"));
    assertThat(Commands.runExpecting(0, "audit", odd).out()).contains("Warnings: 1 uninitialized");
    assertThat(
            Commands.runExpecting(1, "audit", odd, "--fail-on", "warning", "--json", "--findings")
                .parseJsonLines()
                .get(0)
                .get("kind")
                .text())
        .isEqualTo("uninitialized");
  }

  @Test
  void aRunPassesUntilAStepIsBad() throws IOException {
    Path run = directory.resolve("run");
    Path state = directory.resolve("state.json");
    new Weights().with("w", 1, 2).save(run.resolve("step-1/model.safetensors"));
    Commands.runExpecting(0, "diff", "--consecutive", run);
    new Weights().with("w", 1, 2.1f).save(run.resolve("step-2/model.safetensors"));
    Commands.runExpecting(0, "diff", "--consecutive", run);
    assertThat(Commands.runExpecting(0, "watch", run, "--once", "--state", state).out())
        .contains("step-1", "step-2");
    new Weights().with("w", 1, Float.NaN).save(run.resolve("step-3/model.safetensors"));
    Commands.runExpecting(1, "diff", "--consecutive", run);
    assertThat(Commands.runExpecting(1, "watch", run, "--state", state).out())
        .contains("error at step 3")
        .doesNotContain("step-2");
  }

  @Test
  void unsupportedWeightsMakeARunIncomplete() throws IOException {
    new Weights().with("w", 1, 2).save(directory.resolve("step-1/model.safetensors"));
    new Weights().with("w", 1, 2.1f).save(directory.resolve("step-2/model.safetensors"));
    Commands.runExpecting(0, "diff", "--consecutive", directory, "--fail-on", "note");
    Files.writeString(directory.resolve("step-2/other.nemo"), "compiled");
    assertThat(Commands.runExpecting(1, "diff", "--consecutive", directory).out())
        .contains("Incomplete");
    Commands.runExpecting(0, "diff", "--consecutive", directory, "--allow-incomplete");
    assertThat(
            Commands.runExpecting(
                    1,
                    "diff",
                    "--consecutive",
                    directory,
                    "--fail-on",
                    "note",
                    "--json",
                    "--findings")
                .out())
        .contains("not_audited", "other.nemo");
  }

  @Test
  void cleanRunNamesCheckpointsThatWereNotCompared() throws IOException {
    new Weights().with("w", 1, 2).save(directory.resolve("step-1/model.safetensors"));
    new Weights().with("w", 1, 2.1f).save(directory.resolve("step-2/model.safetensors"));
    new Weights().with("w", 1, 2.2f).save(directory.resolve("teacher/model.safetensors"));
    assertThat(Commands.runExpecting(0, "diff", "--consecutive", directory, "--summary").out())
        .containsPattern("Not compared with a step: .*teacher");
  }

  @Test
  void aDamagedSecondStepIsAFinding() throws IOException {
    new Weights().with("w", 1, 2).save(directory.resolve("step-1/model.safetensors"));
    Files.writeString(
        Files.createDirectory(directory.resolve("step-2")).resolve("model.safetensors"), "cut");
    Commands.runExpecting(1, "diff", "--consecutive", directory);
    assertThat(Commands.runExpecting(1, "watch", directory, "--once").err())
        .contains("Not complete yet", "step-2");
    Commands.runExpecting(1, "watch", directory, "--once", "--patience", "0");
  }

  @Test
  void nanInTheFirstStepAloneFailsTheRun() throws IOException {
    new Weights().with("w", 1, Float.NaN).save(directory.resolve("step-1/model.safetensors"));
    Commands.runExpecting(1, "diff", "--consecutive", directory);
    new Weights().with("w", 1, 2).save(directory.resolve("step-2/model.safetensors"));
    Commands.runExpecting(1, "diff", "--consecutive", directory);
  }
}
