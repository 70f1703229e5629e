package io.tensorckpt.similarity;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorckpt.io.PathUtils;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.testing.Rows;
import io.tensorckpt.testing.SafetensorsBuilder;
import io.tensorckpt.view.ViewRow;
import java.io.IOException;
import java.io.StringWriter;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** The relatives view. */
class SimilarityTest {
  private static final Shape SHAPE = Shape.of(128, 96);

  @TempDir Path directory;

  private Path save(String modelName, String prefix, DType dtype, int family, double drift)
      throws IOException {
    SafetensorsBuilder weights = new SafetensorsBuilder();
    for (int layer = 0; layer < 4; layer++) {
      double[] values =
          SafetensorsBuilder.generateGaussian(10L * family + layer, (int) SHAPE.numel());
      double[] change =
          SafetensorsBuilder.generateGaussian(modelName.hashCode() + layer, values.length);
      Arrays.setAll(values, i -> values[i] + drift * change[i]);
      weights.withTensor(prefix + "layers." + layer + ".weight", dtype, SHAPE, values);
    }
    return weights.save(directory.resolve(modelName + "/model.safetensors"));
  }

  private static List<String> formatRelations(List<ViewRow> rows) {
    return rows.stream()
        .map(row ->
            getModelName(row, "checkpoint")
                + " "
                + row.getString("relation")
                + (row.getString("relation").equals("unrelated")
                    ? ""
                    : " " + getModelName(row, "relative")))
        .toList();
  }

  private static String getModelName(ViewRow row, String column) {
    return PathUtils.getFileName(PathUtils.getParent(row.getString(column)));
  }

  @Test
  void relativesAreFoundAcrossPrefixesAndDtypes() throws IOException {
    save("all/a", "", DType.FLOAT32, 1, 0);
    save("all/a-copy", "module.", DType.FLOAT32, 1, 0);
    save("all/b", "", DType.FLOAT32, 2, 0);
    save("all/b-tuned", "model.", DType.BFLOAT16, 2, 0.1);
    save("all/c", "", DType.FLOAT32, 3, 0);
    assertThat(formatRelations(Rows.of(directory.resolve("all"), "view=relatives", "top=1")))
        .containsExactlyInAnyOrder(
            "a identical a-copy",
            "a-copy identical a",
            "b derived b-tuned",
            "b-tuned derived b",
            "c unrelated");
  }

  private void saveVariant(String variant, String directoryName) throws IOException {
    SafetensorsBuilder weights = new SafetensorsBuilder();
    for (int layer = 0; layer < 4; layer++) {
      double[] values = SafetensorsBuilder.generateGaussian(layer, (int) SHAPE.numel());
      if (layer == 0) {
        values[0] = variant.equals("nan") ? Double.NaN : variant.equals("tiny") ? 1e-30 : 0;
      }
      boolean isPrefixed = variant.equals("prefix") || (variant.equals("tower") && layer == 0);
      int index = variant.equals("swapped") ? layer ^ 1 : layer;
      weights.withTensor(
          (isPrefixed ? "visual." : "") + "layers." + index + ".weight",
          DType.FLOAT32,
          SHAPE,
          values);
    }
    weights
        .withTensor(
            variant.equals("prefix") ? "visual.ids" : "ids",
            DType.INT64,
            Shape.of(2),
            1 << 30,
            (1 << 30) + (variant.equals("integer") ? 1 : 0))
        .save(directory.resolve(directoryName + "/model.safetensors"));
  }

  @ParameterizedTest
  @CsvSource({
    "plain, plain, identical",
    "plain, prefix, identical",
    "plain, swapped, derived",
    "plain, tower, derived",
    "plain, integer, derived",
    "plain, tiny, derived",
    "plain, nan, derived",
    "nan, nan, derived"
  })
  void identicalRequiresEqualNamesAndValues(String first, String second, String relation)
      throws IOException {
    saveVariant(first, "a");
    saveVariant(second, "b");
    assertThat(Rows.formatRows(Rows.of(directory, "view=relatives"), "relation"))
        .containsExactly(relation, relation);
  }

  @Test
  void identicalRequiresAnEquivalentConfig() throws IOException {
    for (String name : List.of("a", "b", "c")) {
      saveVariant("plain", name);
      Files.writeString(
          directory.resolve(name + "/config.json"),
          "{\"model_type\": \"llama\", \"rope_theta\": " + (name.equals("b") ? 500 : 100) + "}");
    }
    assertThat(formatRelations(Rows.of(directory, "view=relatives", "top=1")))
        .containsExactly("a identical c", "b derived a", "c identical a");
  }

  @Test
  void newModelIsComparedWithStoredSketches() throws IOException {
    List<Path> known =
        List.of(save("known/a", "", DType.FLOAT32, 1, 0), save("known/b", "", DType.FLOAT32, 2, 0));
    StringWriter lines = new StringWriter();
    Rows.ENGINE
        .query(
            List.of(directory.resolve("known").toString()),
            Rows.parseOptions("view=stats", "sketch=256"),
            column -> true)
        .writeJson(lines);
    Path stored = Files.writeString(directory.resolve("sketches.jsonl"), lines.toString());
    for (Path model : known) {
      Files.delete(model);
    }
    List<ViewRow> rows =
        Rows.of(
            save("new", "", DType.FLOAT32, 2, 0.05),
            "view=relatives",
            "top=1",
            "sketches=" + stored);
    assertThat(formatRelations(rows)).containsExactly("new derived b");
    assertThat(rows.get(0).getDouble("rel_l2")).isBetween(0.045, 0.055);
  }
}
