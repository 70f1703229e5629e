package io.tensorckpt.engine;

import static io.tensorckpt.engine.ConversionSafetyTest.convert;
import static io.tensorckpt.write.SampleModels.loadWeight;
import static io.tensorckpt.write.SampleModels.saveAdapter;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.testing.SafetensorsBuilder;
import io.tensorckpt.testing.TestCheckpoints;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** A conversion fails on damaged input, and only on that. */
class ConversionInputTest {
  @TempDir Path root;

  @ParameterizedTest
  @ValueSource(strings = {"source", "plus", "adapter"})
  void zeroedTailOfAnyInputFailsTheWrite(String input) throws IOException {
    Path good = saveMatrix(root.resolve("good"), 4096);
    Path bad = saveMatrix(root.resolve("bad"), 1000);
    Path adapter = saveAdapter(root.resolve("adapter"));
    new SafetensorsBuilder()
        .withTensor(
            "base_model.model.layer.lora_B.weight",
            DType.FLOAT32,
            Shape.of(64, 64),
            SafetensorsBuilder.generateGaussian(1, 4096))
        .withTensor(
            "base_model.model.layer.lora_A.weight",
            DType.FLOAT32,
            Shape.of(64, 64),
            SafetensorsBuilder.generateGaussian(2, 1000))
        .save(adapter.resolve("adapter_model.safetensors"));
    Files.writeString(
        adapter.resolve("adapter_config.json"),
        "{\"peft_type\": \"LORA\", \"r\": 64, \"lora_alpha\": 1}");
    String option =
        input.equals("source")
            ? "cast=float16"
            : input + "=" + (input.equals("plus") ? bad : adapter);

    assertThatThrownBy(
            () -> convert(input.equals("source") ? bad : good, root.resolve("out"), option))
        .hasMessageContainingAll("zero bytes", input.equals("adapter") ? "adapter_model" : "bad");
    assertThat(root.resolve("out")).doesNotExist();
  }

  @Test
  void paddingRowsAndZeroBiasAtTheEndAreWritten() throws IOException {
    Path padded = saveMatrix(root.resolve("padded"), 32 * 64);
    convert(padded, root.resolve("out"));
    assertThat(loadWeight(root.resolve("out"))).isEqualTo(loadWeight(padded));

    Path biased =
        new SafetensorsBuilder()
            .withTensor(
                "layer.weight",
                DType.FLOAT32,
                Shape.of(64, 64),
                SafetensorsBuilder.generateGaussian(1, 4096))
            .withTensor("layer.bias", DType.FLOAT32, Shape.of(4096))
            .save(root.resolve("biased/model.safetensors"));
    assertThat(convert(biased, root.resolve("out")).written().get(0).tensors()).hasSize(2);
  }

  @Test
  void emptyWeightFailsTheWriteUnlessItIsExcluded() throws IOException {
    Path model =
        SafetensorsBuilder.ofNames("norm")
            .withTensor("layer.weight", DType.FLOAT32, Shape.of(0))
            .save(root.resolve("in/model.safetensors"));
    assertThatThrownBy(() -> convert(model, root.resolve("out")))
        .hasMessageContainingAll("layer.weight", "ZeRO-3");
    convert(model, root.resolve("out"), "exclude=layer");
    assertThat(TestCheckpoints.loadTensors(root.resolve("out"))).containsOnlyKeys("norm");
  }

  /** Saves a 64 x 64 weight that is zero after {@code valueCount} elements. */
  private static Path saveMatrix(Path directory, int valueCount) throws IOException {
    new SafetensorsBuilder()
        .withTensor(
            "layer.weight",
            DType.FLOAT32,
            Shape.of(64, 64),
            SafetensorsBuilder.generateGaussian(3, valueCount))
        .save(directory.resolve("model.safetensors"));
    return directory;
  }
}
