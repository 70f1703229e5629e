package io.tensorckpt.spark.write;

import io.tensorckpt.cluster.Servers;
import io.tensorckpt.cluster.Sessions;
import io.tensorckpt.cluster.StorageLocation;
import java.io.IOException;
import java.util.EnumSet;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;

class RemoteCommitTest {
  private static CommitScenarios scenarios;

  @BeforeAll
  static void start() {
    scenarios = new CommitScenarios(Sessions.startWithRetries());
  }

  @AfterAll
  static void stop() {
    scenarios.spark().stop();
  }

  @ParameterizedTest
  @MethodSource("io.tensorckpt.cluster.Servers#remote")
  void crashAtAnyStepLeavesOldOrNewCheckpoint(StorageLocation location) throws IOException {
    // Each step takes about a second here, so by default only CommitOnDiskTest runs all changes.
    CommitScenarios.Change sampled =
        location.equals(Servers.S3)
            ? CommitScenarios.Change.ONE_FILE_TO_ONE_FILE
            : CommitScenarios.Change.SHARDS_TO_SHARDS_OF_THE_SAME_NAMES;
    for (CommitScenarios.Change change :
        Servers.IS_EXHAUSTIVE ? EnumSet.allOf(CommitScenarios.Change.class) : EnumSet.of(sampled)) {
      scenarios.crashAtEveryStep(createLocation(location, "commits"), change);
    }
  }

  @ParameterizedTest
  @MethodSource("io.tensorckpt.cluster.Servers#all")
  void retriesFailedTask(StorageLocation location) throws IOException {
    scenarios.failEachTaskOnce(createLocation(location, "retried"));
  }

  @ParameterizedTest
  @MethodSource("io.tensorckpt.cluster.Servers#all")
  void revokedWriterCommitsNothing(StorageLocation location) throws IOException {
    scenarios.commitConcurrentlyBeforeIndex(createLocation(location, "overtaken"));
  }

  private static OutputLocation createLocation(StorageLocation location, String name) {
    return new OutputLocation(location.child(name).path(), location.options());
  }
}
