package io.tensorckpt.format.hdf5;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.testing.TestCheckpoints;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class Hdf5ZeroTailTest {
  @TempDir Path directory;

  private static List<String> describeTensors(Checkpoint checkpoint) {
    return checkpoint.tensors().stream()
        .map(it -> it.name() + it.shape() + Arrays.toString(TestCheckpoints.readBytes(it.data())))
        .toList();
  }

  @Test
  void zeroTailFailsOrLeavesAllTensorsIntact() throws IOException {
    Path original = TestCheckpoints.FIXTURES.resolve("keras/half.weights.h5");
    List<String> expected =
        describeTensors(TestCheckpoints.discover(original).checkpoints().get(0));
    assertThat(expected).isNotEmpty();
    byte[] bytes = Files.readAllBytes(original);
    for (int offset = bytes.length - 1; offset >= Hdf5Parser.MAGIC.length(); offset--) {
      if (bytes[offset] != 0) {
        bytes[offset] = 0;
        Path file = Files.write(directory.resolve("model.weights.h5"), bytes);
        Checkpoint checkpoint = TestCheckpoints.discover(file).checkpoints().get(0);
        if (checkpoint.failure() == null) {
          assertThat(describeTensors(checkpoint))
              .as("zeros from offset %d", offset)
              .isEqualTo(expected);
        }
      }
    }
  }
}
