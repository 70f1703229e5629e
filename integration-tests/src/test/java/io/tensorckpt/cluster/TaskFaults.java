package io.tensorckpt.cluster;

import static org.assertj.core.api.Assertions.assertThat;

import java.io.IOException;
import java.io.Serializable;
import java.nio.file.Path;
import org.apache.spark.TaskContext;

/**
 * Faults for the tasks of one job on the cluster. Each leaves a marker file in {@code directory},
 * so that it occurs once and a test can assert that it did.
 */
record TaskFaults(String directory) implements Serializable {
  private static final long POLL_MILLIS = 20;
  private static final long TIMEOUT_MILLIS = 90_000;

  /** Blocks the first caller's task until Spark kills it, once a speculative copy has succeeded. */
  void straggleOnce() throws IOException, InterruptedException {
    if (createMarker("straggled")) {
      for (long waited = 0; !TaskContext.get().isInterrupted(); waited += POLL_MILLIS) {
        if (waited > TIMEOUT_MILLIS) {
          createMarker("timeout");
          return;
        }
        Thread.sleep(POLL_MILLIS);
      }
    }
  }

  /** Kills the first caller's executor. */
  void haltOnce() throws IOException {
    if (createMarker("halted")) {
      Runtime.getRuntime().halt(1);
    }
  }

  void assertSpeculated() {
    assertThat(Path.of(directory, "straggled")).exists();
    assertThat(Path.of(directory, "timeout")).doesNotExist();
  }

  void assertHalted() {
    assertThat(Path.of(directory, "halted")).exists();
  }

  private boolean createMarker(String name) throws IOException {
    return Path.of(directory, name).toFile().createNewFile();
  }
}
