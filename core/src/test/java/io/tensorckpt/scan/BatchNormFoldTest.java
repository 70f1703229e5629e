package io.tensorckpt.scan;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.testing.Rows;
import io.tensorckpt.testing.SafetensorsBuilder;
import java.io.IOException;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Random;
import java.util.function.Consumer;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class BatchNormFoldTest {
  private static final int CHANNEL_COUNT = 8;

  @TempDir Path directory;

  private final SafetensorsBuilder original = new SafetensorsBuilder();
  private final SafetensorsBuilder exported = new SafetensorsBuilder();
  private final Random random = new Random(1);
  private Shape weightShape = Shape.of(CHANNEL_COUNT, CHANNEL_COUNT, 3, 3);
  private int channelAxis;
  private double epsilon = 1e-5;
  private DType exportedDtype = DType.FLOAT32;
  private boolean hasBias;
  private Consumer<double[]> editWeight = values -> {};
  private Consumer<double[]> editBias = values -> {};

  @ParameterizedTest
  @CsvSource({
    "1e-5,0,FLOAT32,1e-5",
    "1e-3,0,FLOAT32,1e-5",
    "2e-5,1,FLOAT32,1e-5",
    "1e-3,0,FLOAT16,2e-2"
  })
  void comparesAfterFolding(double normEpsilon, int axis, DType dtype, String atol)
      throws IOException {
    epsilon = normEpsilon;
    channelAxis = axis;
    exportedDtype = dtype;
    addLayer("a", "a.conv.weight", "a.conv.bias");
    hasBias = true;
    weightShape = Shape.of(CHANNEL_COUNT, CHANNEL_COUNT);
    addLayer("b", "b.conv.weight", "b.conv.bias");
    for (boolean isBaseFolded : List.of(false, true)) {
      List<String> rows = readDiff(isBaseFolded, "atol=" + atol, "maxPartitionBytes=1");
      assertThat(rows).hasSize(14).allMatch(row -> row.endsWith(" folded_batch_norm"));
      assertThat(rows)
          .filteredOn(row -> row.matches(".* (close|equal) .*"))
          .extracting(row -> row.substring(0, row.indexOf(' ')))
          .containsExactlyInAnyOrder("a.conv.weight", "b.conv.weight", "b.conv.bias");
    }
  }

  @Test
  void findsAnonymousFoldedTensors() throws IOException {
    addLayer("a", "Conv_3", "Conv_4");
    addLayer("b", "Conv_1", "Conv_2");
    for (String align : List.of("exact", "auto")) {
      assertThat(readDiff(false, "atol=1e-5", "align=" + align))
          .isNotEmpty()
          .allMatch(row -> row.matches(".* (added|removed|close|equal) folded_batch_norm"));
    }
  }

  @Test
  void rejectsOneWrongElement() throws IOException {
    addLayer("a", "a.conv.weight", "a.conv.bias");
    editWeight = values -> values[values.length - 1] *= 1.001;
    addLayer("b", "b.conv.weight", "b.conv.bias");
    editWeight = values -> {};
    editBias = values -> values[values.length - 1] += 0.01;
    addLayer("c", "c.conv.weight", "c.conv.bias");
    assertThat(readDiff(false))
        .hasSize(21)
        .allMatch(row -> row.endsWith(row.startsWith("a.") ? " folded_batch_norm" : " null"));
  }

  @Test
  void rejectsSwappedBiases() throws IOException {
    addLayer("a", "a.conv.weight", "b.conv.bias");
    addLayer("b", "b.conv.weight", "a.conv.bias");
    assertThat(readDiff(false)).hasSize(14).allMatch(row -> row.endsWith(" null"));
  }

  private void addLayer(String module, String exportedWeightName, String exportedBiasName) {
    double[] weight = generateValues((int) weightShape.numel(), -0.5);
    double[] bias = hasBias ? generateValues(CHANNEL_COUNT, -0.5) : new double[CHANNEL_COUNT];
    double[] gamma = generateValues(CHANNEL_COUNT, 0.5);
    double[] beta = generateValues(CHANNEL_COUNT, -0.5);
    double[] mean = generateValues(CHANNEL_COUNT, -0.5);
    double[] variance = generateValues(CHANNEL_COUNT, 0.01);
    original
        .withTensor(module + ".conv.weight", DType.FLOAT32, weightShape, weight)
        .withTensor(module + ".bn.weight", gamma)
        .withTensor(module + ".bn.bias", beta)
        .withTensor(module + ".bn.running_mean", mean)
        .withTensor(module + ".bn.running_var", variance)
        .withTensor(module + ".bn.num_batches_tracked", DType.INT64, Shape.of(), 7);
    if (hasBias) {
      original.withTensor(module + ".conv.bias", bias);
    }
    double[] foldedWeight = new double[weight.length];
    for (int i = 0; i < weight.length; i++) {
      int channel = (int) (i / weightShape.stride(channelAxis) % CHANNEL_COUNT);
      foldedWeight[i] = weight[i] * gamma[channel] / Math.sqrt(variance[channel] + epsilon);
    }
    double[] foldedBias = new double[CHANNEL_COUNT];
    for (int i = 0; i < CHANNEL_COUNT; i++) {
      foldedBias[i] = (bias[i] - mean[i]) * gamma[i] / Math.sqrt(variance[i] + epsilon) + beta[i];
    }
    editWeight.accept(foldedWeight);
    editBias.accept(foldedBias);
    exported
        .withTensor(exportedWeightName, exportedDtype, weightShape, foldedWeight)
        .withTensor(exportedBiasName, exportedDtype, Shape.of(CHANNEL_COUNT), foldedBias);
  }

  /** Returns float32 values in {@code [min, min + 1]}. */
  private double[] generateValues(int count, double min) {
    return random.doubles(count).map(value -> (float) (min + value)).toArray();
  }

  private List<String> readDiff(boolean isBaseFolded, String... options) throws IOException {
    Path originalFile = original.save(directory.resolve("original.safetensors"));
    Path exportedFile = exported.save(directory.resolve("exported.safetensors"));
    String[] allOptions = Arrays.copyOf(options, options.length + 2);
    allOptions[options.length] = "view=diff";
    allOptions[options.length + 1] = "base=" + (isBaseFolded ? exportedFile : originalFile);
    return Rows.formatRows(
        Rows.of(isBaseFolded ? originalFile : exportedFile, allOptions),
        "name",
        "status",
        "explanation");
  }
}
