package io.tensorckpt.format.pytorch;

import static io.tensorckpt.testing.CustomSchemeFileSystem.REQUEST_COUNT;
import static org.assertj.core.api.Assertions.assertThat;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.checkpoint.CheckpointDiscovery;
import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.Tensor;
import io.tensorckpt.testing.CustomSchemeFileSystem;
import io.tensorckpt.testing.TestCheckpoints;
import java.io.IOException;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/**
 * On a remote file system, the request count depends on the file count, not on members or chunks.
 */
class RequestCountTest {
  @ParameterizedTest
  @CsvSource({"pytorch/dtypes.pt, 1, 1", "pytorch/exported.pt2, 1, 4", "dcp/two_ranks, 4, 8"})
  void boundsRequestCount(String fixture, int maxListRequests, int maxReadRequests)
      throws IOException {
    FileAccess access = CustomSchemeFileSystem.createAccess("requests");
    Path path = TestCheckpoints.FIXTURES.resolve(fixture);
    REQUEST_COUNT.set(0);
    Checkpoint checkpoint =
        CheckpointDiscovery.discover(List.of("other:" + path), access).checkpoints().get(0);
    assertThat(checkpoint.failure()).isNull();
    List<TensorDescriptor> tensors = checkpoint.tensors();
    assertThat(REQUEST_COUNT.getAndSet(0)).isBetween(1, maxListRequests);

    Map<String, Tensor> expected = TestCheckpoints.loadTensors(path);
    assertThat(tensors).hasSize(expected.size());
    try (ReadSession session = new ReadSession(access)) {
      tensors.forEach(
          tensor -> tensor.data().collectFileRanges(0, tensor.data().length(), session::prefetch));
      for (TensorDescriptor tensor : tensors) {
        assertThat(tensor.data().read(session, 0, (int) tensor.data().length()).array())
            .isEqualTo(Objects.requireNonNull(expected.get(tensor.name())).data());
      }
    }
    assertThat(REQUEST_COUNT.get()).isBetween(1, maxReadRequests);
  }
}
