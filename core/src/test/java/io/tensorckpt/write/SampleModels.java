package io.tensorckpt.write;

import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.testing.SafetensorsBuilder;
import io.tensorckpt.testing.TestCheckpoints;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import java.util.Objects;
import java.util.TreeMap;

/** Small models with their sidecars. */
public final class SampleModels {
  private SampleModels() {}

  /** Saves a weight of [[1, 2], [3, 4]], times {@code factor}, and a norm, with a tokenizer. */
  public static Path saveBase(Path directory, double factor) throws IOException {
    new SafetensorsBuilder()
        .withTensor(
            "layer.weight",
            DType.FLOAT32,
            Shape.of(2, 2),
            factor,
            2 * factor,
            3 * factor,
            4 * factor)
        .withTensor("norm.weight", 1, 1)
        .save(directory.resolve("model.safetensors"));
    writeSidecars(directory, "base", "tokenizer.json", "added_tokens.json", "chat_template.jinja");
    Files.writeString(directory.resolve("config.json"), "{\"dtype\": \"float32\"}");
    return directory;
  }

  /** Saves codes and a scale that decode to the weight of {@link #saveBase} at factor 2. */
  public static Path saveQuantized(Path directory) throws IOException {
    new SafetensorsBuilder()
        .withTensor("layer.weight", DType.FLOAT8_E4M3FN, Shape.of(2, 2), 1, 2, 3, 4)
        .withTensor("layer.weight_scale", 2)
        .withTensor("norm.weight", 1, 1)
        .save(directory.resolve("model.safetensors"));
    Files.writeString(
        directory.resolve("config.json"), "{\"quantization_config\": {\"quant_method\": \"fp8\"}}");
    return directory;
  }

  /** Saves a LoRA adapter that adds 1 to each element of the weight, with a tokenizer. */
  public static Path saveAdapter(Path directory) throws IOException {
    return saveAdapter(directory, "layer");
  }

  /** Saves the same adapter for the weight of {@code module}. */
  public static Path saveAdapter(Path directory, String module) throws IOException {
    String prefix = "base_model.model." + module;
    new SafetensorsBuilder()
        .withTensor(prefix + ".lora_A.weight", DType.FLOAT32, Shape.of(1, 2), 1, 1)
        .withTensor(prefix + ".lora_B.weight", DType.FLOAT32, Shape.of(2, 1), 1, 1)
        .save(directory.resolve("adapter_model.safetensors"));
    writeSidecars(directory, "adapter", "vocab.json", "tokenizer_config.json");
    Files.writeString(
        directory.resolve("adapter_config.json"),
        "{\"peft_type\": \"LORA\", \"r\": 1, \"lora_alpha\": 1}");
    return directory;
  }

  public static void writeSidecars(Path directory, String content, String... names)
      throws IOException {
    for (String name : names) {
      Files.createDirectories(directory.resolve(name).getParent());
      Files.writeString(directory.resolve(name), content);
    }
  }

  public static double[] loadWeight(Path directory) {
    return TestCheckpoints.decodeValues(
        Objects.requireNonNull(TestCheckpoints.loadTensors(directory).get("layer.weight")));
  }

  /** Returns the content of each file but the weights, hidden ones too, by its relative path. */
  public static Map<String, String> readSidecars(Path directory) throws IOException {
    Map<String, String> contents = new TreeMap<>();
    for (String name : WriteRunner.listFiles(directory)) {
      if (!name.matches("(.*/)?(adapter_)?model(-\\d+-of-\\d+)?\\.safetensors(\\.index\\.json)?")) {
        contents.put(
            name, new String(Files.readAllBytes(directory.resolve(name)), StandardCharsets.UTF_8));
      }
    }
    return contents;
  }
}
