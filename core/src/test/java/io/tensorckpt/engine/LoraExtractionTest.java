package io.tensorckpt.engine;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.within;

import io.tensorckpt.analysis.TestMatrix;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.testing.Rows;
import io.tensorckpt.view.ViewRow;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class LoraExtractionTest {
  private static final int RANK = 3;

  @TempDir Path directory;

  private final Map<String, TestMatrix> base = new TreeMap<>();
  private final Map<String, TestMatrix> tuned = new TreeMap<>();

  @Test
  void mergedAdapterIsTheBestApproximation() throws IOException {
    addChangedMatrix("model.layers.0.up.weight", 50, 20);
    addChangedMatrix("model.layers.0.down.weight", 20, 50);
    addChangedMatrix("model.layers.0.narrow.weight", 2, 20);
    addChangedMatrix("model.embed_tokens.weight", 30, 20);
    base.put("model.layers.0.frozen.weight", TestMatrix.generate(0, 20, 20));
    tuned.put("model.layers.0.frozen.weight", TestMatrix.generate(0, 20, 20));

    ExtractedLora adapter = extractAdapter(false);

    assertThat(adapter.layerCount()).isEqualTo(3);
    assertThat(adapter.omittedNames()).containsExactly("model.embed_tokens.weight");
    double residual = assertResidualsAreOptimal(adapter);
    double total = base.keySet().stream().mapToDouble(name -> sumSquaredValues(name, 0)).sum();
    assertThat(adapter.heldFraction()).isCloseTo(1 - residual / total, within(1e-4));
  }

  @Test
  void transposesConv1dAndRestoresThePrefix() throws IOException {
    addChangedMatrix("h.0.attn.c_attn.weight", 20, 60);
    addChangedMatrix("h.0.attn.c_proj.weight", 20, 20);
    Files.createDirectories(directory.resolve("base"));
    Files.writeString(
        directory.resolve("base/config.json"), "{\"architectures\": [\"GPT2LMHeadModel\"]}");

    assertResidualsAreOptimal(extractAdapter(false));

    assertThat(Rows.formatRows(Rows.of(directory.resolve("adapter")), "name", "shape"))
        .contains("base_model.model.transformer.h.0.attn.c_attn.lora_B.weight [60, 3]");
    assertThat(directory.resolve("adapter/adapter_config.json"))
        .content()
        .contains("\"fan_in_fan_out\" : true", "CAUSAL_LM");
  }

  @Test
  void transposesConv1dIfAFilterDropsTheFusedProjection() throws IOException {
    addChangedMatrix("h.0.attn.c_attn.weight", 20, 60);
    addChangedMatrix("h.0.mlp.c_fc.weight", 20, 80);

    extractAdapter(false, Map.of("include", ".*mlp.*", "base.include", ".*mlp.*"));

    assertThat(Rows.formatRows(Rows.of(directory.resolve("adapter")), "name", "shape"))
        .containsExactlyInAnyOrder(
            "base_model.model.h.0.mlp.c_fc.lora_A.weight [3, 20]",
            "base_model.model.h.0.mlp.c_fc.lora_B.weight [80, 3]");
  }

  @Test
  void baseNameHasNoCredentials() {
    assertThat(LoraExtraction.formatBaseName("http://127.0.0.1/model.safetensors?signature=secret"))
        .isEqualTo("http://127.0.0.1/model.safetensors");
    assertThat(LoraExtraction.formatBaseName("hf://owner/model/model.safetensors"))
        .isEqualTo("owner/model");
  }

  @Test
  void omitsLookupTables() throws IOException {
    addChangedMatrix("decoder.up.weight", 20, 20);
    addChangedMatrix("decoder.mask_tokens.weight", 4, 20);
    addChangedMatrix("quantizer.codebook.weight", 30, 20);

    assertThat(extractAdapter(false).omittedNames())
        .containsExactlyInAnyOrder("decoder.mask_tokens.weight", "quantizer.codebook.weight");
  }

  @Test
  void omitsATiedHead() throws IOException {
    addChangedMatrix("model.layers.0.up.weight", 20, 20);
    addChangedMatrix("model.embed_tokens.weight", 30, 20);
    List.of(base, tuned)
        .forEach(it -> it.put("lm_head.weight", it.get("model.embed_tokens.weight")));

    assertThat(extractAdapter(false).omittedNames())
        .containsExactlyInAnyOrder("lm_head.weight", "model.embed_tokens.weight");
  }

  @Test
  void refusesWhatWouldGiveAWrongAdapter() throws IOException {
    addChangedMatrix("layer.weight", 20, 20);
    extractAdapter(false);
    assertThatThrownBy(() -> extractAdapter(false)).hasMessageContaining("already exists");
    assertThat(extractAdapter(true).layerCount()).isEqualTo(1);

    tuned.replaceAll((name, it) -> it.mapIndices(i -> Double.NaN));
    assertThatThrownBy(() -> extractAdapter(true)).hasMessageContaining("'layer.weight' is NaN");
    tuned.putAll(base);
    assertThatThrownBy(() -> extractAdapter(true)).hasMessageContaining("no linear layer");
    Files.writeString(directory.resolve("adapter/config.json"), "{}");
    assertThatThrownBy(() -> extractAdapter(true)).hasMessageContaining("holds a model");
  }

  private void addChangedMatrix(String name, int rows, int columns) {
    TestMatrix weight = TestMatrix.generate(name.hashCode(), rows, columns);
    base.put(name, weight);
    tuned.put(name, weight.add(TestMatrix.generateLowRank(base.size(), rows, columns, 6), 5));
  }

  private ExtractedLora extractAdapter(boolean overwrite) throws IOException {
    return extractAdapter(overwrite, Map.of());
  }

  private ExtractedLora extractAdapter(boolean overwrite, Map<String, String> options)
      throws IOException {
    return new LoraExtraction(
            TestMatrix.saveModel(directory.resolve("base"), DType.FLOAT32, base).toString(),
            TestMatrix.saveModel(directory.resolve("tuned"), DType.FLOAT32, tuned).toString(),
            directory.resolve("adapter").toString(),
            RANK,
            overwrite)
        .run(Rows.ENGINE, options);
  }

  /** Returns the squared distance of the tuned model from the base with the adapter merged. */
  private double assertResidualsAreOptimal(ExtractedLora adapter) {
    double total = 0;
    for (ViewRow row :
        Rows.of(
            directory.resolve("base"),
            "view=diff",
            "base=" + directory.resolve("tuned"),
            "adapter=" + adapter.path())) {
      String name = row.getString("name");
      double squaredResidual = Math.pow(row.getDouble("l2_diff"), 2);
      assertThat(squaredResidual)
          .as(name)
          .isCloseTo(
              sumSquaredValues(name, adapter.omittedNames().contains(name) ? 0 : RANK),
              within(1e-7));
      total += squaredResidual;
    }
    return total;
  }

  private double sumSquaredValues(String name, int skippedCount) {
    return Arrays.stream(tuned.get(name).add(base.get(name), -1).computeSingularValues())
        .skip(skippedCount)
        .map(it -> it * it)
        .sum();
  }
}
