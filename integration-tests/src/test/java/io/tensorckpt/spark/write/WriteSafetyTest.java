package io.tensorckpt.spark.write;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorckpt.spark.Queries;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.testing.SafetensorsBuilder;
import io.tensorckpt.testing.TestCheckpoints;
import io.tensorckpt.write.FaultInjector;
import io.tensorckpt.write.SampleModels;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SaveMode;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** A frame's write that returns has written the right weights beside the right sidecars. */
class WriteSafetyTest {
  @TempDir Path root;

  @Test
  void rerunOfMergeInPlaceAfterCrashAtAnyStepGivesCompleteModel() throws IOException {
    Path adapter = SampleModels.saveAdapter(root.resolve("adapter"));
    int step = 0;
    for (boolean crashed = true; crashed; step++) {
      Path model = SampleModels.saveQuantized(root.resolve("step-" + step));
      Dataset<Row> merged = Queries.read(model, "adapter=" + adapter);
      Map<String, String> options = Map.of("path", model.toString());
      FaultInjector injector = FaultInjector.crashAfter(step);
      crashed =
          FaultInjector.runUntilCrash(
              () -> CheckpointWriter.write(merged, SaveMode.Overwrite, options, injector));
      merged.write().format("tensorckpt").mode("overwrite").save(model.toString());

      assertThat(SampleModels.loadWeight(model)).containsExactly(3, 5, 7, 9);
      assertThat(SampleModels.readSidecars(model))
          .containsOnlyKeys("config.json", "vocab.json", "tokenizer_config.json");
      assertThat(model.resolve("config.json")).content().doesNotContain("\"quantization_config");
    }
    assertThat(step).isGreaterThan(5);
  }

  @Test
  void mergeReplacesTheOldTokenizerWithTheAdapters() throws IOException {
    Path base = SampleModels.saveBase(root.resolve("base"), 1);
    Path output = SampleModels.saveBase(root.resolve("out"), 2);
    Queries.read(base, "adapter=" + SampleModels.saveAdapter(root.resolve("adapter")))
        .repartition(2)
        .write()
        .format("tensorckpt")
        .option("copyFrom", base.toString())
        .mode("overwrite")
        .save(output.toString());
    assertThat(SampleModels.readSidecars(output))
        .containsOnlyKeys("config.json", "vocab.json", "tokenizer_config.json");
  }

  @Test
  void zeroedTailFailsScannedAndComputedFrames() throws IOException {
    Path model =
        new SafetensorsBuilder()
            .withTensor(
                "w", DType.FLOAT32, Shape.of(64, 64), SafetensorsBuilder.generateGaussian(1, 1000))
            .save(root.resolve("model.safetensors"));
    for (Dataset<Row> rows : List.of(Queries.read(model), Queries.read(model).repartition(2))) {
      assertThatThrownBy(() -> rows.write().format("tensorckpt").save(root + "/out"))
          .hasMessageContaining("zero bytes");
    }
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "tensor_cast(struct(*), 'float16')",
        "tensor_cast(tensor_cast(struct(*), 'float16'), 'float32')",
        "tensor_of(tensor_values(struct(*)), shape, 'float16')",
        "tensorckpt.tensor_cast(struct(dtype, shape, data), 'float16')"
      })
  void castFunctionFollowsTheOverflowOptionOfTheWrite(String call) throws IOException {
    Path model =
        new SafetensorsBuilder()
            .withTensor("layer.weight", 1, -3e5, Double.POSITIVE_INFINITY)
            .save(root.resolve("model.safetensors"));
    Dataset<Row> rows =
        Queries.read(model).selectExpr("name", call + " AS t").select("name", "t.*");
    Path output = root.resolve("out");
    assertThat(rows.collectAsList()).hasSize(1);
    assertThatThrownBy(() -> rows.write().format("tensorckpt").save(output.toString()))
        .hasMessageContaining("overflow");

    rows.write().format("tensorckpt").option("overflow", "saturate").save(output.toString());
    assertThat(SampleModels.loadWeight(output))
        .containsExactly(1, -65504, Double.POSITIVE_INFINITY);
  }

  @Test
  void rerunInPlaceTransposesAndRenamesOnce() throws IOException {
    Path model = SampleModels.saveBase(root.resolve("model"), 1);
    for (int run = 0; run < 2; run++) {
      Queries.read(model, "transpose=layer", "remap=norm => final_norm")
          .write()
          .format("tensorckpt")
          .mode("overwrite")
          .save(model.toString());
      assertThat(SampleModels.loadWeight(model)).containsExactly(1, 3, 2, 4);
      assertThat(TestCheckpoints.loadTensors(model))
          .containsOnlyKeys("layer.weight", "final_norm.weight");
    }
  }

  @Test
  void stagedMergeUntiesBaseThatStoresBothNames() throws IOException {
    Path base =
        new SafetensorsBuilder()
            .withTensor("wte.weight", DType.FLOAT32, Shape.of(2, 2), 1, 2, 3, 4)
            .withTensor("lm_head.weight", DType.FLOAT32, Shape.of(2, 2), 1, 2, 3, 4)
            .save(root.resolve("base/model.safetensors"))
            .getParent();
    Files.writeString(base.resolve("config.json"), "{\"tie_word_embeddings\": true}");
    Path adapter = SampleModels.saveAdapter(root.resolve("adapter"), "lm_head");
    Queries.read(base, "adapter=" + adapter)
        .repartition(2)
        .write()
        .format("tensorckpt")
        .option("copyFrom", base.toString())
        .save(root + "/out");
    assertThat(root.resolve("out/config.json")).hasContent("{\"tie_word_embeddings\": false}");
  }

  @Test
  void unknownGgufKeysFailScannedAndComputedFrames() {
    Path model = TestCheckpoints.FIXTURES.resolve("gguf/keys/new_hyperparameter.gguf");
    String option = "ignoreConfigKeys=qwen3.weight_permutation";
    for (Dataset<Row> rows : List.of(Queries.read(model), Queries.read(model).repartition(2))) {
      assertThatThrownBy(() -> rows.write().format("tensorckpt").save(root + "/out"))
          .hasMessageContaining(option);
    }
    Queries.read(model, option, "cast=float32").write().format("tensorckpt").save(root + "/out");
    assertThat(TestCheckpoints.loadTensors(root.resolve("out"))).hasSize(2);
  }
}
