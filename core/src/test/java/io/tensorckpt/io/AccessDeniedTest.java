package io.tensorckpt.io;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.checkpoint.CheckpointDiscovery;
import io.tensorckpt.testing.CustomSchemeFileSystem;
import io.tensorckpt.testing.SafetensorsBuilder;
import java.io.IOException;
import java.nio.file.Path;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class AccessDeniedTest {
  @Test
  void aForbiddenSubdirectoryFailsAlone(@TempDir Path directory) throws IOException {
    for (String name : List.of("allowed", "denied")) {
      SafetensorsBuilder.ofNames("w").save(directory.resolve(name + "/model.safetensors"));
    }
    List<Checkpoint> found =
        CheckpointDiscovery.discover(
                List.of("other:" + directory), CustomSchemeFileSystem.createAccess("denied"))
            .checkpoints();
    assertThat(found).hasSize(2);
    assertThat(found.get(0).tensors()).hasSize(1);
    assertThat(found.get(1).failure()).hasMessageEndingWith("/denied: permission denied");
  }
}
