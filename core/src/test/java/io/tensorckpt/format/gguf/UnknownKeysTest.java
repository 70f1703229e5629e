package io.tensorckpt.format.gguf;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorckpt.testing.Rows;
import io.tensorckpt.testing.TestCheckpoints;
import java.io.IOException;
import java.nio.file.Path;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class UnknownKeysTest {
  private static final Path FIXTURES = TestCheckpoints.FIXTURES.resolve("gguf/keys");
  private static final String ROTATION_KEYS = "prism.hadamard.version,prism.hadamard.axis";

  @TempDir Path outputDirectory;

  @ParameterizedTest
  @CsvSource({
    "rotated.gguf, names=hf, '" + ROTATION_KEYS + "'",
    "rotated.gguf, names=stored, '" + ROTATION_KEYS + "'",
    "rotated_unmapped.gguf, dequantize=true, '" + ROTATION_KEYS + "'",
    "new_hyperparameter.gguf, names=hf, qwen3.weight_permutation"
  })
  void rejectsConversionUnlessUnknownKeysAreIgnored(String fileName, String option, String keys)
      throws IOException {
    Path source = FIXTURES.resolve(fileName);
    assertThatThrownBy(() -> Rows.convert(source, outputDirectory, "cast=float32", option))
        .hasMessageContainingAll(fileName, "ignoreConfigKeys=" + keys);
    assertThat(outputDirectory).isEmptyDirectory();

    Rows.convert(source, outputDirectory, "cast=float32", option, "ignoreConfigKeys=" + keys);
    assertConvertedValues();
  }

  @Test
  void rejectsDequantizationOfRotatedWeights() {
    assertThatThrownBy(() ->
            Rows.convert(FIXTURES.resolve("rotated.gguf"), outputDirectory, "dequantize=true"))
        .hasMessageContaining(ROTATION_KEYS);
  }

  @Test
  void rejectsConversionWithoutTransformsOfRotatedWeights() {
    assertThatThrownBy(() -> Rows.convert(FIXTURES.resolve("rotated.gguf"), outputDirectory))
        .hasMessageContaining("ignoreConfigKeys=" + ROTATION_KEYS);
    assertThat(outputDirectory).isEmptyDirectory();
  }

  @Test
  void acceptsProvenanceKeysAndUnsetKeys() throws IOException {
    Rows.convert(FIXTURES.resolve("ordinary.gguf"), outputDirectory, "cast=float32", "names=hf");
    assertConvertedValues();
  }

  @Test
  void diffReportsRotatedWeightsAsUndecoded() throws IOException {
    Rows.convert(FIXTURES.resolve("ordinary.gguf"), outputDirectory, "cast=float32", "names=hf");
    assertThat(
            Rows.formatRows(
                Rows.of(FIXTURES.resolve("rotated.gguf"), "view=diff", "base=" + outputDirectory),
                "status"))
        .containsExactly("undecoded", "undecoded");
  }

  @Test
  void checksOnlyRotationKeysInFilesOfOtherPrograms() {
    assertThat(KnownKeys.findUnknownKeys("flux", List.of("comfy.gguf.orig_shape.w"))).isEmpty();
    assertThat(KnownKeys.findUnknownKeys("flux", List.of("prism.hadamard.version")))
        .containsExactly("prism.hadamard.version");
  }

  @Test
  void acceptsNewHyperparametersOfUnmappedArchitecture() {
    assertThat(
            KnownKeys.findUnknownKeys(
                "qwen35", List.of("qwen35.block_count", "qwen35.new_size", "vendor.rotation")))
        .containsExactly("vendor.rotation");
  }

  private void assertConvertedValues() {
    assertThat(TestCheckpoints.loadTensors(outputDirectory).values())
        .hasSize(2)
        .allSatisfy(tensor ->
            assertThat(TestCheckpoints.decodeValues(tensor)).hasSize(64).containsOnly(127));
  }
}
