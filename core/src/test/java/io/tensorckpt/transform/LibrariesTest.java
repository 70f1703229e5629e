package io.tensorckpt.transform;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.within;

import io.tensorckpt.format.JsonValue;
import io.tensorckpt.testing.Rows;
import io.tensorckpt.testing.TestCheckpoints;
import java.io.IOException;
import java.nio.file.Path;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Compares decoded fixtures with the weights that their own libraries compute. */
class LibrariesTest {
  private static final Path MODELS = TestCheckpoints.FIXTURES.resolve("models");

  @ParameterizedTest
  @ValueSource(strings = {"nf4", "dora"})
  void matchesLibraryWeights(String name, @TempDir Path outputDirectory) throws IOException {
    Path directory = MODELS.resolve(name);
    Rows.convert(
        directory.resolve("model.safetensors"),
        outputDirectory,
        name.equals("dora") ? "adapter=" + directory : "dequantize=true");
    double[] expected =
        JsonValue.load("file:" + MODELS.resolve("expected.json"), TestCheckpoints.ACCESS)
            .get(name)
            .items()
            .stream()
            .mapToDouble(value -> value.number(name))
            .toArray();
    assertThat(
            TestCheckpoints.decodeValues(
                TestCheckpoints.loadTensors(outputDirectory)
                    .get("model.layers.0.mlp.up_proj.weight")))
        .hasSize(128)
        .containsExactly(expected, within(1e-7));
  }
}
