package io.tensorckpt.transform.quant;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorckpt.format.ConfigFiles;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.testing.Rows;
import io.tensorckpt.testing.SafetensorsBuilder;
import io.tensorckpt.testing.TestCheckpoints;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.Set;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** A config or a tensor that is not understood never yields a plain model. */
class QuantizationConfigTest {
  private static final String INT8_GROUP =
      "'compressed-tensors', 'format': 'int-quantized', 'config_groups': {'a': {'targets': ['Linear'], 'weights': {'strategy': 'tensor'}}}";

  @TempDir Path directory;

  private static SafetensorsBuilder createScaledWeight(DType dtype) {
    return new SafetensorsBuilder()
        .withTensor("m.weight", dtype, Shape.of(1, 2), 2, 4)
        .withTensor("m.weight_scale", 0.5);
  }

  private void writeJson(String fileName, String content) throws IOException {
    Files.createDirectories(directory.resolve("model"));
    Files.writeString(directory.resolve("model").resolve(fileName), content.replace('\'', '"'));
  }

  private void saveModel(SafetensorsBuilder weights, String settings) throws IOException {
    weights.save(directory.resolve("model/model.safetensors"));
    if (!settings.isEmpty()) {
      writeJson("config.json", "{'quantization_config': {'quant_method': " + settings + "}}");
    }
  }

  /** Writes a single file, so that no check of the output's sidecars can reject it. */
  private double[] convertWeight(String... options) throws IOException {
    Path output = directory.resolve("out.safetensors");
    Rows.convert(directory.resolve("model"), output, options);
    return TestCheckpoints.decodeValues(TestCheckpoints.loadTensors(output).get("m.weight"));
  }

  private void assertRejected(String reason) {
    for (String option : Set.of("dequantize=true", "cast=float32")) {
      assertThatThrownBy(() -> convertWeight(option)).hasMessageContaining(reason);
    }
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "'fp8', 'future': 1",
        "'fp8', 'dynamic': {'+:m': {'future': 1}}",
        "'gptq', 'future': 'x'",
        "'gptq', 'dynamic': {'+:m': {'future': 1}}",
        "'awq', 'future': [0]",
        "'bitsandbytes', 'future': true",
        "'mxfp4', 'future': 0.5",
        "'mlx', 'future': true",
        "'mlx', 'm': {'future': 1}",
        "'modelopt', 'quantization': {'future': 1}",
        "'modelopt', 'quantized_layers': {'m': {'future': 1}}",
        "'modelopt', 'config_groups': {'a': {'weights': {'future': 1}}}",
        "'compressed-tensors', 'future': 1",
        "'compressed-tensors', 'sparsity_config': {'future': 1}",
        "'compressed-tensors', 'config_groups': {'a': {'future': 1}}",
        "'compressed-tensors', 'config_groups': {'a': {'weights': {'future': 1}}}",
        "null, 'future': 1"
      })
  void rejectsUnknownKeyAtAnyDepth(String settings) throws IOException {
    saveModel(createScaledWeight(DType.FLOAT8_E4M3FN), settings);
    assertRejected("unknown keys: future");
  }

  @ParameterizedTest
  @ValueSource(strings = {"null", "false", "0", "0.0", "-0.0", "0e0", "''", "[]", "{}"})
  void acceptsUnknownKeyThatIsUnset(String value) throws IOException {
    saveModel(createScaledWeight(DType.FLOAT8_E4M3FN), "'fp8', 'future': " + value);
    assertThat(convertWeight("dequantize=true")).containsExactly(1, 2);
  }

  @Test
  void checksSeparateFileAndHonorsIgnoredKeys() throws IOException {
    saveModel(createScaledWeight(DType.FLOAT8_E4M3FN), "'modelopt', 'quant_algo': 'FP8'");
    writeJson(
        "hf_quant_config.json",
        "{'producer': {'name': 'modelopt'}, 'quantization': {'future': '0'}}");
    assertRejected("future");
    assertThat(convertWeight("dequantize=true", "ignoreConfigKeys=future")).containsExactly(1, 2);
  }

  @Test
  void readsConfigOfSubmodel() throws IOException {
    saveModel(createScaledWeight(DType.INT8), "");
    writeJson("config.json", "{'llm_config': {'quantization_config': {'quant_method': 'w4afp8'}}}");
    assertRejected("w4afp8");
  }

  @Test
  void rejectsFilesThatDisagreeOnLayout() throws IOException {
    saveModel(createScaledWeight(DType.INT8), "'gptq', 'checkpoint_format': 'gptq'");
    writeJson("quantize_config.json", "{'checkpoint_format': 'gptq_v2'}");
    assertRejected("contradicts");
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "'gptq', 'bits': 4, 'damp_percent': 0.1, 'model_file_base_name': 'model', 'true_sequential': true, 'exllama_config': {'version': 1}, 'dataset': 'c4', 'cache_block_outputs': true, 'batch_size': 1",
        "'gptq', 'autoround_version': '0.4', 'iters': 200, 'data_type': 'int', 'amp': true, 'dynamic': {'-:gate': {}, '+:up': {'bits': 8, 'mse': 2.4}}",
        "'awq', 'backend': 'autoawq', 'version': 'GEMM', 'fuse_max_seq_len': 512, 'modules_to_not_convert': ['gate']",
        "'bitsandbytes', '_load_in_4bit': true, 'llm_int8_threshold': 6.0, 'llm_int8_skip_modules': ['lm_head'], 'unsloth_version': '2025.1'",
        "'fp8', 'fmt': 'e4m3', 'scale_fmt': 'ue8m0', 'activation_scheme': 'dynamic', 'ignored_layers': ['lm_head']",
        "'mlx', 'bits': 4, 'lm_head': true, 'model.embed_tokens': true, 'embedding': {'bits': 8}",
        "'compressed-tensors', 'global_compression_ratio': 1.2, 'quantization_status': 'frozen', 'sparsity_config': {'format': 'dense', 'global_sparsity': 0.1}"
      })
  void acceptsBookkeepingKeysAndParsesOnce(String settings) throws IOException {
    saveModel(createScaledWeight(DType.INT8), settings);
    ConfigFiles configs = new ConfigFiles(TestCheckpoints.ACCESS, Set.of());
    String path = "file:" + directory.resolve("model");
    QuantizationConfig config = QuantizationConfig.read(path, configs);
    assertThat(settings).startsWith("'" + config.method() + "'");
    assertThat(config.requireScheme())
        .isSameAs(QuantizationConfig.read(path, configs).requireScheme());
  }

  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      quoteCharacter = '"',
      value = {
        "'gptq', 'rotation': 'hadamard' | rotation",
        "'fp8', 'spinquant_config': {'r4': true} | spinquant_config",
        INT8_GROUP
            + ", 'transform_config': {'config_groups': {'u': {'apply': [{'location': 'input'}]}}} | transform_config",
        "'gptq', 'dynamic': {'m': {'format': 'gptq_p'}} | gptq_p",
        "'modelopt', 'quant_algo': 'NVFP4_SVD' | NVFP4_SVD"
      })
  void rejectsKnownKeyThatChangesWeights(String settings, String reason) throws IOException {
    saveModel(createScaledWeight(DType.INT8), settings);
    assertRejected(reason);
  }

  @Test
  void decodesFusedTransform() throws IOException {
    saveModel(
        createScaledWeight(DType.INT8),
        INT8_GROUP
            + ", 'transform_config': {'config_groups': {'u': {'apply': [{'location': 'weight_input'}]}}}");
    assertThat(convertWeight("dequantize=true")).containsExactly(1, 2);
  }

  @Test
  void dividesByInverseFp8Scales() throws IOException {
    saveModel(
        createScaledWeight(DType.FLOAT8_E4M3FN), "'fp8', 'weight_scale_semantics': 'inverse'");
    assertThat(convertWeight("dequantize=true")).containsExactly(4, 8);
  }

  @Test
  void decodesFp4PairsOnlyWithConfig() throws IOException {
    double[] pairs = new double[16];
    Arrays.fill(pairs, (byte) 0xF1);
    SafetensorsBuilder weights =
        new SafetensorsBuilder()
            .withTensor("m.weight", DType.INT8, Shape.of(1, 16), pairs)
            .withTensor("m.scale", DType.FLOAT8_E8M0FNU, Shape.of(1, 1), 2);
    saveModel(weights, "");
    assertRejected("pairs of 4-bit values");
    saveModel(weights, "'fp8', 'weight_block_size': [128, 128]");
    assertThat(convertWeight("dequantize=true")).hasSize(32).startsWith(1, -12, 1, -12);
  }

  @ParameterizedTest
  @CsvSource({"modelopt, weight, uint8", "fp8, weight, float8_e4m3fn", "exl3, trellis, int16"})
  void rejectsCodesWithoutScales(String method, String name, String dtype) throws IOException {
    saveModel(
        new SafetensorsBuilder().withTensor("b." + name, DType.parse(dtype), Shape.of(4, 1, 74), 1),
        "'" + method + "'");
    assertRejected(method);
  }

  @Test
  void rejectsUnknownTensorBesideWeight() throws IOException {
    saveModel(createScaledWeight(DType.INT8).withTensor("m.weight_offset", 3), "");
    assertRejected("weight_offset");
  }

  @Test
  void acceptsIntegerBuffersAndActivationScales() throws IOException {
    saveModel(
        createScaledWeight(DType.INT8)
            .withTensor("m.bias", 1)
            .withTensor("m.input_scale", 1)
            .withTensor("attn.bias", DType.UINT8, Shape.of(1, 1, 2, 2), 1)
            .withTensor("attn.k_zero_point", DType.INT8, Shape.of(2, 1, 1), 0)
            .withTensor("embeddings.position_ids", DType.INT32, Shape.of(1, 2), 0, 1),
        INT8_GROUP);
    assertThat(convertWeight("dequantize=true")).containsExactly(1, 2);
  }

  @Test
  void rejectsNvfp4ScalesThatMayBeSwizzled() throws IOException {
    saveModel(
        new SafetensorsBuilder()
            .withTensor("m.weight", DType.UINT8, Shape.of(128, 32), 0x72)
            .withTensor("m.weight_scale", DType.FLOAT8_E4M3FN, Shape.of(128, 4), 2)
            .withTensor("m.weight_scale_2", 4)
            .withMetadata("quantization_config", "{}"),
        "'modelopt', 'quant_algo': 'NVFP4'");
    assertRejected("swizzled");
    assertThat(convertWeight("dequantize=true", "ignoreConfigKeys=quantization_config"))
        .startsWith(8, 48);
  }
}
