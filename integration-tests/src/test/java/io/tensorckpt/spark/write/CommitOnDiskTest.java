package io.tensorckpt.spark.write;

import io.tensorckpt.cluster.Sessions;
import java.io.IOException;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

class CommitOnDiskTest {
  private static CommitScenarios scenarios;

  @TempDir Path directory;

  @BeforeAll
  static void start() {
    scenarios = new CommitScenarios(Sessions.startLocal());
  }

  @AfterAll
  static void stop() {
    scenarios.spark().stop();
  }

  @ParameterizedTest
  @EnumSource
  void crashAtAnyStepLeavesOldOrNewCheckpoint(CommitScenarios.Change change) throws IOException {
    scenarios.crashAtEveryStep(new OutputLocation("file:" + directory, Map.of()), change);
  }

  @Test
  void killAtAnyStageLeavesOldOrNewCheckpoint() throws IOException, InterruptedException {
    scenarios.killAtEachStage(List.of(new OutputLocation("file:" + directory, Map.of())));
  }
}
