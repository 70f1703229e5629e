package io.tensorckpt.transform.merge;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.within;

import io.tensorckpt.tensor.Tensor;
import io.tensorckpt.testing.Rows;
import io.tensorckpt.testing.TestCheckpoints;
import java.io.IOException;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** Compares merges with those of PEFT, diffusers, LyCORIS and mlx-lm. */
class LibraryMergeTest {
  static final Path FIXTURES = TestCheckpoints.FIXTURES.resolve("adapters");
  static final Path BASES = FIXTURES.resolve("bases");

  @TempDir Path outputDirectory;

  @ParameterizedTest
  @CsvSource({
    "qwen3_moe, qwen3_moe, adapter",
    "gpt_oss, gpt_oss, adapter",
    "gemma3, gemma3, adapter",
    "vit, vit, adapter/adapter_model.safetensors",
    "dinov2, dinov2, adapter",
    "tokens, llama, adapter",
    "lokr, llama, adapter",
    "loha, llama, adapter",
    "ia3, llama, adapter",
    "mlx_dora, llama, adapter",
    "mlx_experts, qwen3_moe, adapter/adapters.safetensors",
    "diffusers, pipeline, adapter",
    "diffusers_plain, pipeline, adapter/pytorch_lora_weights.safetensors",
    "kohya_lora, pipeline, adapter/style.safetensors",
    "kohya_dora, pipeline, adapter",
    "kohya_loha, pipeline, adapter",
    "kohya_lokr, pipeline, adapter"
  })
  void matchesLibraryMerge(String name, String base, String adapter) throws IOException {
    assertMerge(name, base, adapter, 1);
  }

  @ParameterizedTest
  @CsvSource({
    "qwen3_moe, qwen3_moe",
    "lokr, llama",
    "ia3, llama",
    "mlx_experts, qwen3_moe",
    "diffusers, pipeline",
    "kohya_lokr, pipeline"
  })
  void adapterScaleMultipliesDelta(String name, String base) throws IOException {
    assertMerge(name, base, "adapter", -0.5);
  }

  @Test
  void rejectsAdapterScaleWithoutAdapter() {
    assertThatThrownBy(() -> Rows.of(BASES.resolve("llama"), "adapterScale=2"))
        .hasMessageContaining("needs the option adapter");
  }

  private void assertMerge(String name, String base, String adapter, double strength)
      throws IOException {
    Rows.convert(
        BASES.resolve(base),
        outputDirectory,
        "adapter=" + FIXTURES.resolve(name).resolve(adapter),
        "adapterScale=" + strength);
    for (String component :
        base.equals("pipeline") ? List.of("/unet", "/text_encoder") : List.of("")) {
      Map<String, Tensor> original = TestCheckpoints.loadTensors(BASES.resolve(base + component));
      Map<String, Tensor> changed =
          TestCheckpoints.loadTensors(
              FIXTURES.resolve(name + "/expected/" + base + component + ".safetensors"));
      Map<String, Tensor> actual =
          TestCheckpoints.loadTensors(Path.of(outputDirectory + component));
      assertThat(actual.keySet()).isEqualTo(original.keySet());
      original.forEach((key, tensor) -> {
        double[] expected = TestCheckpoints.decodeValues(tensor);
        double[] merged = TestCheckpoints.decodeValues(changed.getOrDefault(key, tensor));
        Arrays.setAll(expected, i -> expected[i] + strength * (merged[i] - expected[i]));
        assertThat(actual.get(key).shape()).isEqualTo(tensor.shape());
        assertThat(TestCheckpoints.decodeValues(actual.get(key)))
            .as(key)
            .containsExactly(expected, within(1e-5));
      });
    }
  }

  @Test
  void rejectsPipelineAdapterOnOneComponent() {
    assertThatThrownBy(() ->
            Rows.convert(
                BASES.resolve("pipeline/unet"),
                outputDirectory,
                "adapter=" + FIXTURES.resolve("kohya_lora/adapter")))
        .hasMessageContainingAll("changes text_encoder", "load the whole pipeline");
  }

  @ParameterizedTest
  @CsvSource({
    "qwen3_moe, target_parameters",
    "tokens, trainable_token_indices",
    "loha, LOHA",
    "mlx_experts, peft_type"
  })
  void rejectsSumThatWouldBeInexact(String name, String expectedMessage) {
    Path adapter = FIXTURES.resolve(name + "/adapter");
    assertThatThrownBy(() -> Rows.convert(adapter, outputDirectory, "plus=" + adapter))
        .hasMessageContaining(expectedMessage);
  }
}
