package io.tensorckpt.transform.merge;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.format.ConfigFiles;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.testing.TestCheckpoints;
import io.tensorckpt.transform.Transform;
import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.Set;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/**
 * A reshaped or missing tensor gives a readable merge or a descriptive error, and no other failure.
 */
class MalformedAdapterTest {
  @ParameterizedTest
  @CsvSource({
    "qwen3_moe, qwen3_moe",
    "gpt_oss, gpt_oss",
    "dinov2, dinov2",
    "tokens, llama",
    "lokr, llama",
    "loha, llama",
    "ia3, llama",
    "mlx_dora, llama",
    "mlx_experts, qwen3_moe",
    "kohya_lora, pipeline/unet",
    "kohya_loha, pipeline/unet",
    "kohya_lokr, pipeline/unet"
  })
  void mergesOrRejects(String name, String baseName) throws IOException {
    Checkpoint base = loadCheckpoint(LibraryMergeTest.BASES.resolve(baseName));
    Checkpoint adapter = loadCheckpoint(LibraryMergeTest.FIXTURES.resolve(name + "/adapter"));
    Transform.Context context =
        new Transform.Context(
            base, new ConfigFiles(TestCheckpoints.ACCESS, Set.of()), path -> List.of(base));
    Random random = new Random(0);
    int rejectedCount = 0;
    for (int round = 0; round < Integer.getInteger("adapter.rounds", 25); round++) {
      List<TensorDescriptor> factors = new ArrayList<>(adapter.tensors());
      factors.removeIf(tensor -> tensor.name().startsWith("lora_te"));
      List<TensorDescriptor> weights = new ArrayList<>(base.tensors());
      mutateTensor(round % 4 == 0 ? weights : factors, random);
      try {
        Adapter.merge(withStoredTensors(adapter, factors), weights, context).stream()
            .filter(tensor -> !tensor.data().sources().isEmpty())
            .forEach(TestCheckpoints::loadTensor);
      } catch (InvalidDataException expected) {
        rejectedCount++;
      }
    }
    assertThat(rejectedCount).isPositive();
  }

  private static Checkpoint loadCheckpoint(Path path) {
    return TestCheckpoints.discover(path).checkpoints().get(0);
  }

  private static Checkpoint withStoredTensors(Checkpoint it, List<TensorDescriptor> tensors) {
    return new Checkpoint(
        it.path(),
        it.role(),
        false,
        it.inspections(),
        it.files(),
        tensors,
        tensors,
        tensors,
        List.of());
  }

  private static void mutateTensor(List<TensorDescriptor> tensors, Random random) {
    TensorDescriptor tensor = tensors.remove(random.nextInt(tensors.size()));
    long[] dims = random.longs(random.nextInt(5), 0, 5).toArray();
    for (int axis = 0; axis < Math.min(dims.length, tensor.shape().rank()); axis++) {
      dims[axis] = random.nextInt(3) > 0 ? tensor.shape().dim(axis) : dims[axis];
    }
    Shape shape = Shape.of(dims);
    if (shape.numel() <= tensor.numel()) {
      tensors.add(
          tensor.withData(
              tensor.dtype(),
              shape,
              tensor.data().slice(0, tensor.dtype().byteCount(shape.numel()))));
    }
  }
}
