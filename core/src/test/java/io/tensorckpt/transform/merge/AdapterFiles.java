package io.tensorckpt.transform.merge;

import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.testing.SafetensorsBuilder;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;

/** Writes small adapters and bases. JSON arguments use single quotes. */
final class AdapterFiles {
  static final String KEY_PREFIX = AdapterWeights.KEY_PREFIX;

  private AdapterFiles() {}

  /**
   * @param extraSettings further JSON fields, each with a leading comma
   */
  static Path saveAdapter(Path directory, SafetensorsBuilder weights, String extraSettings)
      throws IOException {
    weights.save(directory.resolve("adapter_model.safetensors"));
    writeJson(
        directory.resolve("adapter_config.json"),
        "{'peft_type': 'LORA', 'lora_alpha': 2" + extraSettings + "}");
    return directory;
  }

  /** Saves a 2 x 2 matrix of ones under each name. */
  static Path saveBase(Path directory, String... names) throws IOException {
    SafetensorsBuilder weights = new SafetensorsBuilder();
    for (String name : names) {
      weights.withTensor(name, DType.BFLOAT16, Shape.of(2, 2), 1, 1, 1, 1);
    }
    return weights.save(directory.resolve("model.safetensors")).getParent();
  }

  /** Returns factors whose product is [[1, 2], [3, 6]]. */
  static SafetensorsBuilder createRankOneFactors(String module) {
    return new SafetensorsBuilder()
        .withTensor(KEY_PREFIX + module + ".lora_A.weight", DType.FLOAT32, Shape.of(1, 2), 1, 2)
        .withTensor(KEY_PREFIX + module + ".lora_B.weight", DType.FLOAT32, Shape.of(2, 1), 1, 3);
  }

  static void writeJson(Path file, String json) throws IOException {
    Files.writeString(file, json.replace('\'', '"'));
  }
}
