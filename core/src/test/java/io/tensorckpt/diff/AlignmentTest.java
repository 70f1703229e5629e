package io.tensorckpt.diff;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorckpt.report.RowReporter;
import io.tensorckpt.report.TableSize;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.testing.Rows;
import io.tensorckpt.testing.SafetensorsBuilder;
import io.tensorckpt.testing.TestCheckpoints;
import io.tensorckpt.view.ViewRow;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Random;
import java.util.function.UnaryOperator;
import java.util.stream.DoubleStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class AlignmentTest {
  @TempDir Path directory;

  private static double[] noise(long seed, long count, double size) {
    Random random = new Random(seed);
    return DoubleStream.generate(() -> size * random.nextGaussian()).limit(count).toArray();
  }

  /** Layers of one shape, each moved from its family's by the given share. */
  private Path save(String file, int family, int layers, double moved, UnaryOperator<String> rename)
      throws IOException {
    SafetensorsBuilder weights = new SafetensorsBuilder();
    for (int i = 0; i < layers; i++) {
      double[] values = noise(1000L * family + i, 96, 1);
      double[] change = noise(-1 - i, 96, i < 2 ? 0 : moved);
      Arrays.setAll(values, at -> values[at] + change[at]);
      weights.withTensor(
          rename.apply("h." + i + ".up.weight"), DType.FLOAT32, Shape.of(8, 12), values);
      weights.withTensor(
          rename.apply("h." + i + ".norm.weight"),
          DoubleStream.of(noise(1000L * family + 500 + i, 12, 0.01))
              .map(value -> value + 1)
              .toArray());
    }
    return weights.save(directory.resolve(file + ".safetensors"));
  }

  private static List<ViewRow> diff(Path base, Path loaded, String align) {
    return Rows.of(loaded, "view=diff", "base=" + base, "align=" + align);
  }

  private static List<String> createSummary(List<ViewRow> rows) {
    RowReporter reporter =
        RowReporter.of(
            Rows.ENGINE
                .query(
                    List.of("../samples/base"),
                    Rows.parseOptions("view=diff", "base=../samples/base"),
                    column -> true)
                .columns(),
            TableSize.of(10, false));
    rows.forEach(reporter::add);
    return reporter.createReport().summary();
  }

  @ParameterizedTest
  @ValueSource(strings = {"module._orig_mod.", "state_dict.model.", "bert."})
  void prefixesAndSpellingsPairEitherWay(String prefix) throws IOException {
    Path base = save("base", 1, 4, 0, name -> name);
    Path tuned =
        save("tuned", 1, 4, 0.1, name -> prefix + name.replace("norm.weight", "norm.gamma"));
    assertThat(diff(base, tuned, "names"))
        .hasSize(8)
        .allMatch(row ->
            row.getString("paired_by").equals("rule")
                && row.getString("name")
                    .replace("gamma", "weight")
                    .equals(prefix + row.getString("base_name")));
    assertThat(diff(tuned, base, "names")).hasSize(8).allMatch(row -> row.has("rel_l2"));
    assertThat(diff(base, tuned, "exact")).hasSize(16).noneMatch(row -> row.has("paired_by"));
    assertThat(createSummary(diff(base, tuned, "names")).get(0))
        .startsWith("Fine-tuned.")
        .endsWith("Frozen: " + prefix + "h.{0-1}, " + prefix + "h.*.norm.");
  }

  @Test
  void sharedInfinityIsNotReportedAsBroken() throws IOException {
    double mask = Double.NEGATIVE_INFINITY;
    Path base =
        new SafetensorsBuilder()
            .withTensor("w", mask, 1)
            .save(directory.resolve("base.safetensors"));
    Path tuned =
        new SafetensorsBuilder()
            .withTensor("w", mask, 2)
            .save(directory.resolve("tuned.safetensors"));
    Path broken =
        new SafetensorsBuilder()
            .withTensor("w", mask, mask)
            .save(directory.resolve("broken.safetensors"));
    assertThat(createSummary(diff(base, tuned, "names")).get(0)).startsWith("Fine-tuned.");
    assertThat(createSummary(diff(base, broken, "names")).get(0)).startsWith("Broken");
  }

  @Test
  void ambiguousPrefixesAreNotPaired() throws IOException {
    Path base =
        SafetensorsBuilder.ofNames("h.0.w", "h.1.w").save(directory.resolve("base.safetensors"));
    Path both =
        SafetensorsBuilder.ofNames(
                "student.h.0.w", "student.h.1.w", "teacher.h.0.w", "teacher.h.1.w")
            .save(directory.resolve("both.safetensors"));
    Path encoder = save("encoder", 1, 9, 0, "encoder."::concat);
    assertThat(diff(base, both, "names")).noneMatch(row -> row.has("paired_by"));
    assertThat(diff(both, base, "names")).noneMatch(row -> row.has("paired_by"));
    assertThat(diff(encoder, save("decoder", 1, 9, 0, "decoder."::concat), "names"))
        .noneMatch(row -> row.has("paired_by"));
  }

  @ParameterizedTest
  @ValueSource(ints = {5, 400})
  void valuePairingMatchesOnlyRelatedTensors(int layers) throws IOException {
    Path base = save("base", 1, layers, 0, name -> name);
    UnaryOperator<String> disguise = name -> new StringBuilder(name).reverse().toString();
    List<ViewRow> rows = diff(base, save("tuned", 1, layers, 0.1, disguise), "auto");
    assertThat(rows)
        .hasSize(2 * layers)
        .allMatch(row ->
            row.getString("paired_by").equals("value")
                && disguise.apply(row.getString("name")).equals(row.getString("base_name")));
    assertThat(diff(base, save("stranger", 2, layers, 0, disguise), "values"))
        .noneMatch(row -> row.has("paired_by"));
    assertThat(
            Rows.of(
                base, "view=diff", "base=" + base, "align=values", "transpose=up", "remap=h => x"))
        .allMatch(row -> row.getString("status").equals("equal"));
  }

  @Test
  void fusedProjectionsPairWithTheirParts() throws IOException {
    Path fused =
        new SafetensorsBuilder()
            .withTensor("l.0.qkv_proj.weight", DType.FLOAT32, Shape.of(4, 1), 1, 2, 3, 4)
            .withTensor("l.0.experts.gate_up_proj", DType.FLOAT32, Shape.of(2, 2, 1), 5, 6, 7, 8)
            .save(directory.resolve("fused.safetensors"));
    SafetensorsBuilder parts =
        new SafetensorsBuilder()
            .withTensor("l.0.q_proj.weight", DType.FLOAT32, Shape.of(2, 1), 1, 2);
    int value = 3;
    for (String name :
        List.of(
            "k_proj", "v_proj", "experts.0.w1", "experts.0.w3", "experts.1.w1", "experts.1.w3")) {
      parts.withTensor("l.0." + name + ".weight", DType.FLOAT32, Shape.of(1, 1), value++);
    }
    Path apart = parts.save(directory.resolve("apart.safetensors"));
    assertThat(Rows.formatRows(diff(fused, apart, "names"), "status"))
        .hasSize(7)
        .containsOnly("equal");
    assertThat(Rows.formatRows(diff(apart, fused, "names"), "status"))
        .hasSize(2)
        .containsOnly("equal");
  }

  @Test
  void aHeadPairsWithTheEmbeddingOnlyIfTheConfigTiesThem() throws IOException {
    Path both =
        SafetensorsBuilder.ofNames("embed_tokens.weight", "lm_head.weight")
            .save(directory.resolve("both.safetensors"));
    Path once =
        SafetensorsBuilder.ofNames("embed_tokens.weight")
            .save(directory.resolve("once/model.safetensors"));
    assertThat(Rows.formatRows(diff(both, once, "names"), "status"))
        .containsExactly("equal", "removed");
    Files.writeString(once.resolveSibling("config.json"), "{\"tie_word_embeddings\": true}");
    assertThat(Rows.formatRows(diff(both, once, "names"), "name", "status"))
        .containsExactly("embed_tokens.weight equal", "lm_head.weight equal");
    Files.writeString(
        once.resolveSibling("config.json"), "{\"text_config\": {\"tie_word_embeddings\": false}}");
    assertThat(Rows.formatRows(diff(both, once, "names"), "status"))
        .containsExactly("equal", "removed");
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "qwen2",
        "qwen3",
        "qwen2_moe",
        "qwen3_moe",
        "mixtral",
        "gemma",
        "gemma2",
        "gemma3_text",
        "phi3"
      })
  void aConvertedGgufEqualsItsOriginal(String kind) {
    Path original = TestCheckpoints.FIXTURES.resolve("converted/" + kind + "/model.safetensors");
    Path converted = original.resolveSibling("model.gguf");
    assertThat(Rows.formatRows(diff(original, converted, "names"), "status", "rule"))
        .containsOnly("equal the export's original names");
    assertThat(Rows.formatRows(diff(converted, original, "names"), "status")).containsOnly("equal");
  }

  @Test
  void eachModelGetsItsOwnVerdict() throws IOException {
    Path base = save("base", 1, 4, 0, name -> name);
    save("all/copy", 1, 4, 0, name -> name);
    save("all/other", 2, 4, 0, name -> name);
    Rows.convert(base, directory.resolve("all/half.safetensors"), "cast=bfloat16");
    assertThat(createSummary(diff(base, directory.resolve("all"), "names")))
        .contains(
            "copy.safetensors: The same model.",
            "half.safetensors: The same model within rounding, from float32 to bfloat16.")
        .anyMatch(line -> line.startsWith("other.safetensors: Unrelated"));
  }

  @Test
  void checkpointsCountTheDecodedModel() {
    assertThat(
            Rows.formatRows(
                Rows.of(TestCheckpoints.FIXTURES.resolve("models"), "view=checkpoints"),
                "role",
                "parameters",
                "quantization"))
        .containsExactly("adapter 64 null", "model 728 null", "model 728 bitsandbytes");
  }
}
