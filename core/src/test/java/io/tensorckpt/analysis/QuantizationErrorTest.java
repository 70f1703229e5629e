package io.tensorckpt.analysis;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.withinPercentage;

import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.testing.Rows;
import io.tensorckpt.testing.SafetensorsBuilder;
import io.tensorckpt.testing.TestCheckpoints;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class QuantizationErrorTest {
  private static final Path FIXTURES = TestCheckpoints.FIXTURES.resolve("analysis");
  private static final String ALL_SCHEMES =
      "quantizationError=int8,int4,fp8,nf4,mxfp4,nvfp4,q8_0,q4_0";

  @Test
  void eachSchemeAgreesWithItsLibrary() throws IOException {
    Map<String, Double> errors = readErrors(FIXTURES.resolve("weight.safetensors")).get("weight");

    List<String> lines = Files.readAllLines(FIXTURES.resolve("errors.tsv"));
    assertThat(lines).hasSize(Quantizer.values().length);
    for (String line : lines) {
      String[] cells = line.split("\t", -1);
      assertThat(errors.get(cells[0]))
          .as(cells[0])
          .isCloseTo(Double.parseDouble(cells[1]), withinPercentage(0.01));
    }
  }

  @Test
  void errorDependsOnRowsAndNotOnBatchesOrStacking(@TempDir Path directory) throws IOException {
    double[] block = SafetensorsBuilder.generateGaussian(1, 64 * 37);
    double[] repeated =
        IntStream.range(0, 9 * block.length).mapToDouble(i -> block[i % block.length]).toArray();
    Path file =
        new SafetensorsBuilder()
            .withTensor("block", DType.FLOAT32, Shape.of(64, 37), block)
            .withTensor("experts", DType.FLOAT32, Shape.of(9, 64, 37), repeated)
            .withTensor("zeros", DType.FLOAT32, Shape.of(3, 40))
            .withTensor("nan", DType.FLOAT32, Shape.of(3, 40), Double.NaN)
            .withTensor("vector", 1, 2)
            .save(directory.resolve("model.safetensors"));

    Map<String, Map<String, Double>> errors = readErrors(file);

    errors
        .get("block")
        .forEach((scheme, error) ->
            assertThat(errors.get("experts").get(scheme))
                .as(scheme)
                .isCloseTo(error, withinPercentage(1e-3)));
    assertThat(errors.get("zeros").values()).hasSize(8).containsOnly(0.0);
    assertThat(errors).containsEntry("nan", null).containsEntry("vector", null);
    assertThatThrownBy(() -> Rows.of(file, "view=stats", "quantizationError=int3"))
        .hasMessageContainingAll("int3", "nvfp4");
  }

  private static Map<String, Map<String, Double>> readErrors(Path file) {
    Map<String, Map<String, Double>> errors = new HashMap<>();
    Rows.of(file, "view=stats", ALL_SCHEMES)
        .forEach(row -> errors.put(row.getString("name"), row.findDoubleMap("quantization_error")));
    return errors;
  }
}
