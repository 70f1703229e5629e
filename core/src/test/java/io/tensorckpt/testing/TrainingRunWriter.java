package io.tensorckpt.testing;

import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;

/** Saves the steps of a synthetic training run. */
public final class TrainingRunWriter {
  private final Path directory;
  private final double[] weights = SafetensorsBuilder.generateGaussian(0, 4000);

  public TrainingRunWriter(Path directory) {
    this.directory = directory;
  }

  /** Perturbs the weights by the relative amount {@code change}, and saves them as {@code step}. */
  public Path save(long step, double change) throws IOException {
    double[] update = SafetensorsBuilder.generateGaussian(step + 1, weights.length);
    Arrays.setAll(weights, i -> weights[i] + change * update[i]);
    Path saved = directory.resolve("checkpoint-" + step);
    new SafetensorsBuilder()
        .withTensor("w", DType.FLOAT32, Shape.of(40, 100), weights)
        .save(saved.resolve("model.safetensors"));
    SafetensorsBuilder.ofNames("state.0.exp_avg").save(saved.resolve("optimizer.safetensors"));
    Files.writeString(
        saved.resolve("trainer_state.json"),
        "{\"log_history\": [{\"loss\": 9}, {\"loss\": "
            + change
            + ", \"grad_norm\": NaN}, {\"eval_loss\": 7}]}");
    return saved;
  }
}
