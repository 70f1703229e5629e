package io.tensorckpt.transform.merge;

import static io.tensorckpt.transform.merge.AdapterFiles.KEY_PREFIX;
import static io.tensorckpt.transform.merge.AdapterFiles.createRankOneFactors;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.testing.Rows;
import io.tensorckpt.testing.SafetensorsBuilder;
import io.tensorckpt.testing.TestCheckpoints;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** Merges into bases whose orientation, names or head differ from what the adapter states. */
class ModelLayoutTest {
  @TempDir Path directory;

  private static SafetensorsBuilder addZeros(
      SafetensorsBuilder weights, String name, int rowCount, int columnCount) {
    return weights.withTensor(
        name, DType.FLOAT32, Shape.of(rowCount, columnCount), new double[rowCount * columnCount]);
  }

  private void merge(SafetensorsBuilder base, SafetensorsBuilder factors, String settings)
      throws IOException {
    base.save(directory.resolve("base/model.safetensors"));
    Path adapter = AdapterFiles.saveAdapter(directory.resolve("adapter"), factors, settings);
    Rows.convert(directory.resolve("base"), directory.resolve("out"), "adapter=" + adapter);
  }

  private double[] loadMerged(String name) {
    return TestCheckpoints.decodeValues(
        TestCheckpoints.loadTensors(directory.resolve("out")).get(name));
  }

  /** The delta is [[2, 4], [6, 12]]. */
  @ParameterizedTest
  @CsvSource({
    "h.0.attn.c_proj, 2, 6, false, 6",
    "h.0.mlp.c_fc, 2, 6, false, 6",
    "h.0.crossattention.q_attn, 2, 6, false, 6",
    "h.0.attn.c_proj, 6, 2, true, 4",
    "h.0.attn.c_proj, 2, 2, true, 6",
    "encoder.0.query, 2, 6, true, 4"
  })
  void fusedProjectionDeterminesOrientationOfSquareWeight(
      String module,
      int fusedRowCount,
      int fusedColumnCount,
      boolean fanInFanOut,
      double secondElement)
      throws IOException {
    SafetensorsBuilder base = addZeros(new SafetensorsBuilder(), module + ".weight", 2, 2);
    merge(
        addZeros(base, "h.0.attn.c_attn.weight", fusedRowCount, fusedColumnCount),
        createRankOneFactors(module),
        ", 'fan_in_fan_out': " + fanInFanOut);
    assertThat(loadMerged(module + ".weight"))
        .containsExactly(2, secondElement, 10 - secondElement, 12);
  }

  @Test
  void rejectsSquareWeightIfOtherShapesContradictFanInFanOut() {
    SafetensorsBuilder base =
        addZeros(addZeros(new SafetensorsBuilder(), "q.weight", 2, 2), "up.weight", 2, 3);
    SafetensorsBuilder factors = createRankOneFactors("q");
    addZeros(factors, KEY_PREFIX + "up.lora_A.weight", 1, 2);
    addZeros(factors, KEY_PREFIX + "up.lora_B.weight", 3, 1);
    assertThatThrownBy(() -> merge(base, factors, ""))
        .hasMessageContainingAll("fan_in_fan_out", "'q.weight'");
  }

  @ParameterizedTest
  @CsvSource({
    "language_model.model., model.vision_tower., vision_tower.",
    "language_model.model., model.vision_tower., vision_tower.vision_model.",
    "language_model.model., model.vision_tower.vision_model., vision_tower.",
    "model., model.visual., visual."
  })
  void mapsEachSubmodelByItsOwnPrefix(String storedText, String adapterVision, String storedVision)
      throws IOException {
    SafetensorsBuilder base =
        addZeros(new SafetensorsBuilder(), storedText + "layers.0.q.weight", 2, 2);
    String visionKey = KEY_PREFIX + adapterVision + "encoder.layers.0.q";
    SafetensorsBuilder factors =
        createRankOneFactors("model.language_model.layers.0.q")
            .withTensor(visionKey + ".lora_A.weight", DType.FLOAT32, Shape.of(1, 2), 1, 1)
            .withTensor(visionKey + ".lora_B.weight", DType.FLOAT32, Shape.of(2, 1), 1, 1);
    merge(addZeros(base, storedVision + "encoder.layers.0.q.weight", 2, 2), factors, "");
    assertThat(loadMerged(storedText + "layers.0.q.weight")).containsExactly(2, 4, 6, 12);
    assertThat(loadMerged(storedVision + "encoder.layers.0.q.weight")).containsExactly(2, 2, 2, 2);
  }

  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      quoteCharacter = '"',
      value = {
        "{'a':1} | 1 | {'num_labels':1,'a':1}",
        "{'a':1} | 2 | {'a':1}",
        "{'id2label':{'0':'x'},'label2id':{'x':0}} | 3 | {'num_labels':3,'original_id2label':{'0':'x'},'original_label2id':{'x':0}}"
      })
  void configFollowsLabelCountOfSavedClassifier(
      String config, int labelCount, String expectedConfig) throws IOException {
    AdapterFiles.writeJson(
        Files.createDirectories(directory.resolve("base")).resolve("config.json"), config);
    merge(
        addZeros(new SafetensorsBuilder(), "q.weight", 2, 2),
        addZeros(createRankOneFactors("q"), KEY_PREFIX + "score.weight", labelCount, 2),
        ", 'modules_to_save': ['score']");
    assertThat(directory.resolve("out/config.json"))
        .content()
        .isEqualToIgnoringWhitespace(expectedConfig.replace('\'', '"'));
  }

  @Test
  void rejectsAdapterTrainedAgainstRoundedWeights() {
    assertThatThrownBy(() ->
            merge(
                addZeros(new SafetensorsBuilder(), "q.weight", 2, 2),
                createRankOneFactors("q"),
                ", 'nvfp4_merge_aware': {'scale_mode': 'fresh'}"))
        .hasMessageContaining("nvfp4_merge_aware is unsupported");
  }
}
