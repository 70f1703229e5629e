package io.tensorckpt.cli;

import static org.assertj.core.api.Assertions.assertThat;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class WatchCommandTest {
  @TempDir Path directory;
  private Path run;
  private Path state;

  @BeforeEach
  void saveFirstStep() throws IOException {
    run = directory.resolve("run");
    state = directory.resolve("state.json");
    saveModel("step-1", 2);
  }

  private Path saveModel(String relativePath, float value) throws IOException {
    Path file = run.resolve(relativePath).resolve("model.safetensors");
    new Weights().with("w", 1, value).save(file);
    return file;
  }

  @Test
  void storedFailureFailsUntilItIsCleared() throws IOException {
    Path bad = saveModel("step-2", Float.NaN);
    Commands.runExpecting(1, "watch", run, "--once", "--state", state);
    Commands.Output repeated = Commands.runExpecting(1, "watch", run, "--state", state);
    assertThat(repeated.out()).isEmpty();
    assertThat(repeated.err()).contains("nonfinite", "--clear-failures");

    Files.delete(bad);
    Files.delete(bad.getParent());
    saveModel("step-3", 2.1f);
    Commands.runExpecting(1, "watch", run, "--once", "--state", state);
    Commands.runExpecting(0, "watch", run, "--once", "--state", state, "--clear-failures");
    Commands.runExpecting(0, "watch", run, "--once", "--state", state);
  }

  @Test
  void stepWhoseBaseWasDeletedIsIncomplete() throws IOException {
    Commands.runExpecting(0, "watch", run, "--once", "--state", state);
    saveModel("step-2", 2.1f);
    Files.delete(run.resolve("step-1/model.safetensors"));
    Files.delete(run.resolve("step-1"));
    assertThat(Commands.runExpecting(1, "watch", run, "--once", "--state", state).out())
        .contains("the previous step was deleted");
    Commands.runExpecting(0, "watch", run, "--once", "--state", state, "--allow-incomplete");
  }

  @Test
  void storedVerdictIsJudgedByTheCurrentGate() throws IOException {
    Files.writeString(saveModel("step-2", 2.1f).resolveSibling("other.nemo"), "compiled");
    Commands.runExpecting(0, "watch", run, "--once", "--state", state, "--allow-incomplete");
    Commands.runExpecting(1, "watch", run, "--once", "--state", state);
    Commands.runExpecting(0, "watch", run, "--once", "--state", state, "--allow-incomplete");
  }

  @Test
  void pendingStepPassesOnlyIfALaterPollWillJudgeIt() throws IOException {
    Path pending = Files.writeString(saveModel("step-2", 2.1f), "cut");
    assertThat(Commands.runExpecting(1, "watch", run, "--once").err()).contains("step-2");
    Commands.runExpecting(0, "watch", run, "--once", "--allow-incomplete");
    Commands.runExpecting(0, "watch", run, "--once", "--state", state);
    Files.delete(pending);
    Files.delete(pending.getParent());
    assertThat(Commands.runExpecting(1, "watch", run, "--once", "--state", state).out())
        .contains("step-2", "deleted before it was read");
  }

  @Test
  void temporaryDirectoryIsNamedAndTemperatureDirectoryIsRead() throws IOException {
    saveModel("tmp-checkpoint-2", Float.NaN);
    assertThat(Commands.runExpecting(0, "watch", run, "--once").err())
        .contains("temporary name", "tmp-checkpoint-2");
    saveModel("temp_0.7/step-1", Float.NaN);
    assertThat(Commands.runExpecting(1, "watch", run, "--once").out()).contains("temp_0.7");
  }

  @Test
  void sidecarsAloneAreNotARun() throws IOException {
    Path empty = Files.createDirectory(directory.resolve("empty"));
    Files.writeString(empty.resolve("config.json"), "{}");
    for (int pollCount = 0; pollCount < 2; pollCount++) {
      Commands.runExpecting(2, "watch", empty, "--once", "--patience", "0", "--state", state);
    }
  }
}
