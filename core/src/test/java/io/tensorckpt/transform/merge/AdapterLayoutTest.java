package io.tensorckpt.transform.merge;

import static io.tensorckpt.transform.merge.AdapterFiles.KEY_PREFIX;
import static io.tensorckpt.transform.merge.AdapterFiles.createRankOneFactors;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.within;

import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.testing.Rows;
import io.tensorckpt.testing.SafetensorsBuilder;
import io.tensorckpt.testing.TestCheckpoints;
import java.io.IOException;
import java.nio.file.Path;
import java.util.List;
import java.util.Random;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** The layouts and sizes that the libraries' fixtures do not have. */
class AdapterLayoutTest {
  @TempDir Path directory;

  private double[] merge(Path base, Path adapter, String name) throws IOException {
    Rows.convert(base, directory.resolve("out"), "adapter=" + adapter);
    return TestCheckpoints.decodeValues(
        TestCheckpoints.loadTensors(directory.resolve("out")).get(name));
  }

  /** The delta is [[2, 4], [6, 12]]. */
  private Path saveKohyaFile(String module) throws IOException {
    return new SafetensorsBuilder()
        .withTensor(module + ".lora_down.weight", DType.FLOAT16, Shape.of(1, 2), 1, 2)
        .withTensor(module + ".lora_up.weight", DType.FLOAT16, Shape.of(2, 1), 1, 3)
        .withTensor(module + ".alpha", DType.INT64, Shape.of(), 2)
        .save(directory.resolve("style.safetensors"));
  }

  /** The pairs are from Stable Diffusion XL, which has two resnets for each resolution. */
  @ParameterizedTest
  @CsvSource({
    "input_blocks.4.1.transformer_blocks.1.attn1.to_out.0, down_blocks.1.attentions.0.transformer_blocks.1.attn1.to_out.0",
    "input_blocks.8.0.in_layers.2, down_blocks.2.resnets.1.conv1",
    "input_blocks.6.0.op, down_blocks.1.downsamplers.0.conv",
    "input_blocks.0.0, conv_in",
    "middle_block.1.proj_in, mid_block.attentions.0.proj_in",
    "middle_block.2.emb_layers.1, mid_block.resnets.1.time_emb_proj",
    "output_blocks.5.1.proj_out, up_blocks.1.attentions.2.proj_out",
    "output_blocks.2.2.conv, up_blocks.0.upsamplers.0.conv",
    "output_blocks.6.0.skip_connection, up_blocks.2.resnets.0.conv_shortcut"
  })
  void mapsOriginalAndDiffusersUnetNames(String original, String diffusers) throws IOException {
    String prefix = "model.diffusion_model.";
    Path singleFile =
        AdapterFiles.saveBase(
            directory.resolve("single"),
            prefix + original + ".weight",
            prefix + "input_blocks.3.0.op.weight");
    Path unet =
        AdapterFiles.saveBase(
            directory.resolve("unet"),
            diffusers + ".weight",
            "down_blocks.0.resnets.1.conv1.weight");
    Path adapter = saveKohyaFile("lora_unet_" + original.replace('.', '_'));
    assertThat(merge(unet, adapter, diffusers + ".weight")).containsExactly(3, 5, 7, 13);
    adapter = saveKohyaFile("lora_unet_" + diffusers.replace('.', '_'));
    assertThat(
            Rows.formatRows(
                Rows.of(singleFile, "view=diff", "base=" + singleFile, "adapter=" + adapter),
                "name",
                "max_abs_diff"))
        .contains(prefix + original + ".weight 12.0");
  }

  /** Each merged weight is [[3, 6], [4, 8]] before scaling, with column norms 5 and 10. */
  @ParameterizedTest
  @ValueSource(strings = {"linear.weight", "conv.weight"})
  void scalesInputsToMagnitudesOfLycoris(String name) throws IOException {
    SafetensorsBuilder base = new SafetensorsBuilder();
    SafetensorsBuilder adapter = new SafetensorsBuilder();
    for (String module : List.of("linear", "conv")) {
      boolean isLinear = module.equals("linear");
      Shape row = isLinear ? Shape.of(1, 2) : Shape.of(1, 2, 1, 1);
      base.withTensor(
          module + ".weight",
          DType.FLOAT16,
          isLinear ? Shape.of(2, 2) : Shape.of(2, 2, 1, 1),
          new double[4]);
      adapter
          .withTensor("lora_unet_" + module + ".lora_down.weight", DType.FLOAT16, row, 1, 2)
          .withTensor(
              "lora_unet_" + module + ".lora_up.weight", DType.FLOAT16, Shape.of(2, 1), 3, 4)
          .withTensor("lora_unet_" + module + ".dora_scale", DType.FLOAT16, row, 10, 5);
    }
    assertThat(
            merge(
                base.save(directory.resolve("base/model.safetensors")),
                adapter.save(directory.resolve("style.safetensors")),
                name))
        .containsExactly(6, 3, 8, 4);
  }

  @Test
  void mergesIntoFusedProjectionOfOpenClip() throws IOException {
    String name = "conditioner.embedders.1.model.transformer.resblocks.7.attn.in_proj_weight";
    Path base =
        new SafetensorsBuilder()
            .withTensor(name, DType.FLOAT16, Shape.of(6, 2), new double[12])
            .withTensor(
                "conditioner.embedders.0.transformer.text_model.encoder.layers.7.self_attn.k_proj.weight",
                DType.FLOAT16,
                Shape.of(2, 2),
                new double[4])
            .save(directory.resolve("base/model.safetensors"));
    assertThat(
            merge(
                base, saveKohyaFile("lora_te2_text_model_encoder_layers_7_self_attn_k_proj"), name))
        .containsExactly(0, 0, 0, 0, 2, 4, 6, 12, 0, 0, 0, 0);
  }

  @ParameterizedTest
  @CsvSource({"lora_unet_a_b_c, ambiguous", "lora_unet_d, the base does not have"})
  void rejectsKohyaNameWithoutUniqueTarget(String module, String expectedMessage)
      throws IOException {
    Path base = AdapterFiles.saveBase(directory.resolve("base"), "a_b.c.weight", "a.b_c.weight");
    Path adapter = saveKohyaFile(module);
    assertThatThrownBy(() -> merge(base, adapter, "")).hasMessageContaining(expectedMessage);
  }

  @ParameterizedTest
  @CsvSource({
    "gpt_oss, '', 6", "gpt_oss, 0.19.0, 4", "gpt_oss, 0.19.1, 6",
    "olmoe, 0.18.1, 6", "olmoe, 0.19.0, 6", "olmoe, 0.22.0, 4"
  })
  void peftVersionDeterminesOrientationOfSquareExperts(
      String modelType, String version, double secondElement) throws IOException {
    Path base =
        new SafetensorsBuilder()
            .withTensor("mlp.experts.down_proj", DType.FLOAT32, Shape.of(1, 2, 2), new double[4])
            .save(directory.resolve("base/model.safetensors"));
    AdapterFiles.writeJson(
        base.resolveSibling("config.json"), "{'model_type': '" + modelType + "'}");
    Path adapter =
        AdapterFiles.saveAdapter(
            directory.resolve("adapter"),
            createRankOneFactors("mlp.experts"),
            ", 'target_parameters': ['down_proj'], 'peft_version': '" + version + "'");
    assertThat(merge(base, adapter, "mlp.experts.down_proj"))
        .containsExactly(2, secondElement, 10 - secondElement, 12);
  }

  @ParameterizedTest
  @CsvSource({
    "olmoe, mlp.experts.1.down_proj.weight, mlp.experts, incomplete",
    "mistral_large4, attention.wq.weight, attention.q_proj, conversion that is unsupported"
  })
  void rejectsParameterThatCannotBeAssembled(
      String modelType, String storedName, String module, String expectedMessage)
      throws IOException {
    Path base = AdapterFiles.saveBase(directory.resolve("base"), storedName);
    AdapterFiles.writeJson(base.resolve("config.json"), "{'model_type': '" + modelType + "'}");
    Path adapter =
        AdapterFiles.saveAdapter(
            directory.resolve("adapter"),
            createRankOneFactors(module),
            ", 'target_parameters': ['down_proj']");
    assertThatThrownBy(() -> merge(base, adapter, "")).hasMessageContaining(expectedMessage);
  }

  /** Rows are longer than a batch, and not a multiple of it. */
  @ParameterizedTest
  @ValueSource(ints = {0, 1, 2, 3, 4, 5, 6, 7})
  void matchesNaiveMerge(int seed) throws IOException {
    Random random = new Random(seed);
    DType dtype = seed < 4 ? DType.FLOAT32 : DType.FLOAT64;
    int innerRows = 2 + random.nextInt(5);
    int innerColumns = 700 + random.nextInt(500);
    int rows = 2 * innerRows;
    int columns = 3 * innerColumns;
    double[] weight = random.doubles((long) rows * columns).toArray();
    double[] u = random.doubles(rows).toArray();
    double[] v = random.doubles(columns).toArray();
    double[] outer = random.doubles(6).toArray();
    double[] inner = random.doubles((long) innerRows * innerColumns).toArray();
    String key = KEY_PREFIX + "q.";
    SafetensorsBuilder factors = new SafetensorsBuilder();
    switch (seed % 4) {
      case 0 ->
          factors
              .withTensor(key + "lokr_w1", dtype, Shape.of(2, 3), outer)
              .withTensor(key + "lokr_w2", dtype, Shape.of(innerRows, innerColumns), inner);
      case 1 ->
          factors
              .withTensor(key + "hada_w1_a", dtype, Shape.of(rows, 1), u)
              .withTensor(key + "hada_w1_b", dtype, Shape.of(1, columns), v)
              .withTensor(key + "hada_w2_a", dtype, Shape.of(rows, 1), u)
              .withTensor(key + "hada_w2_b", dtype, Shape.of(1, columns), v);
      case 2 -> factors.withTensor(key + "ia3_l", dtype, Shape.of(rows, 1), u);
      default -> factors.withTensor(key + "ia3_l", dtype, Shape.of(1, columns), v);
    }
    double[] expected = new double[weight.length];
    for (int i = 0; i < expected.length; i++) {
      int row = i / columns;
      int column = i % columns;
      expected[i] =
          switch (seed % 4) {
            case 0 ->
                weight[i]
                    + 2
                        * outer[row / innerRows * 3 + column / innerColumns]
                        * inner[row % innerRows * innerColumns + column % innerColumns];
            case 1 -> weight[i] + 2 * Math.pow(u[row] * v[column], 2);
            case 2 -> weight[i] * u[row];
            default -> weight[i] * v[column];
          };
    }
    Path adapter = factors.save(directory.resolve("adapter/adapter_model.safetensors"));
    AdapterFiles.writeJson(
        adapter.resolveSibling("adapter_config.json"),
        seed % 4 > 1
            ? "{'peft_type': 'IA3'}"
            : "{'r': 1, 'alpha': 2, 'peft_type': " + (seed % 4 == 0 ? "'LOKR'}" : "'LOHA'}"));
    Path base =
        new SafetensorsBuilder()
            .withTensor("q.weight", dtype, Shape.of(rows, columns), weight)
            .save(directory.resolve("base/model.safetensors"));
    assertThat(merge(base, adapter, "q.weight"))
        .containsExactly(expected, within(seed > 5 ? 1e-15 : 1e-6));
  }
}
