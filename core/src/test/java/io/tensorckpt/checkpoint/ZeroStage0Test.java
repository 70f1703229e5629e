package io.tensorckpt.checkpoint;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.Tensor;
import io.tensorckpt.testing.Rows;
import io.tensorckpt.testing.TestCheckpoints;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class ZeroStage0Test {
  private static final Path SAVE = TestCheckpoints.FIXTURES.resolve("ranks/zero0");

  @TempDir Path directory;

  @Test
  void convertsToTheModuleAlone() throws IOException {
    Rows.convert(SAVE, directory.resolve("out"));
    Map<String, Tensor> model =
        TestCheckpoints.loadTensors(directory.resolve("out/model.safetensors"));
    assertThat(model).containsOnlyKeys("a.weight", "a.bias", "frozen.weight");
    assertThat(TestCheckpoints.decodeValues(model.get("a.bias"))).containsExactly(0, 1, 2);
  }

  @Test
  void optimizerIsASecondCheckpointThatLoadsByItsPath() {
    List<Checkpoint> checkpoints = TestCheckpoints.discover(SAVE).checkpoints();
    assertThat(checkpoints)
        .extracting(Checkpoint::role)
        .containsExactly(Role.MODEL, Role.OPTIMIZER);
    assertThat(checkpoints.get(1).tensors())
        .isNotEmpty()
        .allMatch(TensorDescriptor::isTrainingState);
    for (Checkpoint checkpoint : checkpoints) {
      assertThat(
              TestCheckpoints.discover(Path.of(checkpoint.path().substring("file:".length())))
                  .checkpoints())
          .extracting(Checkpoint::role)
          .containsExactly(checkpoint.role());
    }
  }

  @Test
  void saveWithoutItsModelFileIsAFailedModel() throws IOException {
    String name = "zero_pp_rank_0_mp_rank_00_optim_states.pt";
    Files.copy(TestCheckpoints.FIXTURES.resolve("ranks/zero2/" + name), directory.resolve(name));
    assertThat(TestCheckpoints.discover(directory).checkpoints())
        .singleElement()
        .matches(it -> it.failure() != null && !it.isTrainingState());
  }
}
