package io.tensorckpt.analysis;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.within;
import static org.assertj.core.api.Assertions.withinPercentage;

import io.tensorckpt.audit.Summary;
import io.tensorckpt.audit.Verdict;
import io.tensorckpt.report.Report;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.testing.Rows;
import io.tensorckpt.testing.SafetensorsBuilder;
import io.tensorckpt.view.SummaryView;
import io.tensorckpt.view.ViewRow;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.function.BiFunction;
import java.util.stream.DoubleStream;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class SpectrumTest {
  private static final int WIDTH = 96;

  @TempDir Path directory;

  @Test
  void metricsFollowTheirDefinitions() throws IOException {
    TestMatrix matrix = TestMatrix.generate(1, 40, 70);
    double[] expected = matrix.computeSingularValues();
    double sum = Arrays.stream(expected).sum();
    double energy = Arrays.stream(expected).map(it -> it * it).sum();
    long energyRank =
        IntStream.rangeClosed(1, 40)
            .filter(count ->
                Arrays.stream(expected, 0, count).map(it -> it * it).sum() >= 0.99 * energy)
            .min()
            .orElseThrow();

    ViewRow row = readSpectra(Map.of("w", matrix)).get(0);

    assertThat(row.findDoubles("singular_values")).containsExactly(expected, within(1e-5));
    assertThat(row.getDouble("spectral_norm")).isCloseTo(expected[0], withinPercentage(0.01));
    assertThat(row.getDouble("stable_rank"))
        .isCloseTo(energy / Math.pow(expected[0], 2), withinPercentage(0.01));
    assertThat(row.getDouble("effective_rank"))
        .isCloseTo(
            Math.exp(Arrays.stream(expected).map(it -> -it / sum * Math.log(it / sum)).sum()),
            withinPercentage(0.01));
    assertThat(row.getLong("energy_rank")).isEqualTo(energyRank);
  }

  @Test
  void alphaIsTheExponentOfTheEigenvalues() {
    for (double alpha : new double[] {2, 3, 5}) {
      // The tail is at the quantiles of the density, above a bulk that does not follow it.
      double[] values =
          IntStream.range(0, 800)
              .mapToDouble(
                  i -> i < 400 ? Math.pow((i + 0.5) / 400, -0.5 / (alpha - 1)) : (800 - i) / 400.0)
              .toArray();
      assertThat(PowerLawFit.findExponent(values)).isCloseTo(alpha, withinPercentage(2));
    }
    assertThat(PowerLawFit.findExponent(DoubleStream.generate(() -> 1).limit(30).toArray()))
        .isNull();
  }

  @Test
  void degenerateMatricesHaveZeroOrNullMetrics() throws IOException {
    TestMatrix noise = TestMatrix.generate(1, 30, 30);
    Map<String, TestMatrix> matrices = new TreeMap<>();
    matrices.put("a_zero", noise.mapIndices(i -> 0));
    matrices.put("b_nan", noise.mapIndices(i -> i == 7 ? Double.NaN : 1));
    matrices.put("c_empty", TestMatrix.generate(1, 0, 5));
    matrices.put("d_constant", noise.mapIndices(i -> 2));

    assertThat(
            Rows.formatRows(
                readSpectra(matrices), "name", "energy_rank", "effective_rank", "alpha"))
        .containsExactlyInAnyOrder(
            "a_zero 0 0.0 null",
            "b_nan null null null",
            "c_empty null null null",
            "d_constant 1 1.0 null");
  }

  @Test
  void stackedExpertsAreOneMatrixEach() throws IOException {
    List<TestMatrix> experts =
        List.of(TestMatrix.generateLowRank(1, 20, 30, 2), TestMatrix.generateLowRank(2, 20, 30, 4));
    double[] values = experts.stream().flatMapToDouble(it -> Arrays.stream(it.values())).toArray();
    Path file =
        new SafetensorsBuilder()
            .withTensor("layers.3.experts.up", DType.FLOAT32, Shape.of(2, 20, 30), values)
            .save(directory.resolve("model.safetensors"));

    ViewRow whole = Rows.of(file, "view=stats", "spectrum=true", "singularValues=all").get(0);
    List<ViewRow> slices = Rows.of(file, "view=stats", "spectrum=true", "axis=0");

    assertThat(whole.getList("singular_values"))
        .hasSize(40)
        .filteredOn(it -> !it.equals(0.0))
        .hasSize(6);
    assertThat(whole.getLong("energy_rank")).isEqualTo(3);
    assertThat(Rows.formatRows(slices, "layer", "expert", "energy_rank"))
        .containsExactly("3 0 2", "3 1 4");
    assertThat(slices.get(1).getDouble("spectral_norm"))
        .isCloseTo(experts.get(1).computeSingularValues()[0], withinPercentage(0.01));
  }

  @Test
  void recognizesMergedAdapterThroughRounding() throws IOException {
    for (DType dtype : List.of(DType.BFLOAT16, DType.FLOAT16, DType.FLOAT32)) {
      Summary summary =
          summarizeChange(
              dtype,
              (name, weight) ->
                  weight.add(
                      TestMatrix.generateLowRank(
                          name.hashCode(), weight.rows(), weight.columns(), 5),
                      0.1));
      assertThat(summary.verdict()).isEqualTo(Verdict.FINE_TUNED);
      assertThat(summary.message()).contains("merged adapter of rank 5 in 8 matrices");
    }
  }

  @Test
  void denseChangeIsNoAdapter() throws IOException {
    for (double noise : new double[] {0.004, 0.1}) {
      Summary summary =
          summarizeChange(
              DType.BFLOAT16,
              (name, weight) ->
                  weight
                      .add(
                          TestMatrix.generateLowRank(
                              name.hashCode(), weight.rows(), weight.columns(), 2),
                          2)
                      .add(
                          TestMatrix.generate(name.length(), weight.rows(), weight.columns()),
                          noise));
      assertThat(summary.message()).contains("most directions in 8 of 8").doesNotContain("adapter");
    }
  }

  @Test
  void changeNearTheRoundingErrorIsAnAdapterOnlyWithoutADensePart() throws IOException {
    assertThat(summarizeWeakChange(0).message()).contains("merged adapter of rank 1 in 8 matrices");
    assertThat(summarizeWeakChange(0.001).message())
        .contains("too close to the rounding error to show its rank in 8 of 8")
        .doesNotContain("adapter");
  }

  private Summary summarizeWeakChange(double denseFactor) throws IOException {
    return summarizeChange(
        DType.BFLOAT16,
        (name, weight) ->
            weight
                .add(
                    TestMatrix.generateLowRank(name.hashCode(), weight.rows(), weight.columns(), 1),
                    0.04)
                .add(
                    TestMatrix.generate(name.length(), weight.rows(), weight.columns()),
                    denseFactor));
  }

  @Test
  void sharedInfinityGivesNoChangeRank() throws IOException {
    List<Path> models = new ArrayList<>();
    for (int seed = 0; seed < 2; seed++) {
      TestMatrix noise = TestMatrix.generate(seed, 30, 30);
      TestMatrix weight =
          noise.mapIndices(i -> i == 7 ? Double.POSITIVE_INFINITY : noise.values()[i]);
      models.add(
          TestMatrix.saveModel(
              directory.resolve("model" + seed), DType.FLOAT32, Map.of("w", weight)));
    }

    List<ViewRow> rows =
        Rows.of(models.get(0), "view=diff", "base=" + models.get(1), "spectrum=true");

    assertThat(Rows.formatRows(rows, "name", "change_rank")).containsExactly("w null");
  }

  @Test
  void modifiedVerdictNamesTheAdapter() throws IOException {
    for (String name : List.of("base", "tuned")) {
      Files.writeString(
          Files.createDirectories(directory.resolve(name)).resolve("config.json"),
          "{\"model_type\": \"llama\", \"rope_theta\": " + 1000 * name.length() + "}");
    }

    Summary summary =
        summarizeChange(
            DType.FLOAT32,
            (name, weight) ->
                weight.add(
                    TestMatrix.generateLowRank(name.hashCode(), weight.rows(), weight.columns(), 5),
                    1));

    assertThat(summary.verdict()).isEqualTo(Verdict.MODIFIED);
    assertThat(summary.message()).contains("rope_theta", "merged adapter of rank 5");
  }

  @Test
  void recognizesRemovedDirection() throws IOException {
    TestMatrix direction = TestMatrix.generate(77, WIDTH, 1);
    TestMatrix outerProduct = direction.multiply(new TestMatrix(1, WIDTH, direction.values()));
    double factor = -1 / Math.pow(direction.computeSingularValues()[0], 2);

    Summary removal =
        summarizeChange(
            DType.BFLOAT16,
            (name, weight) ->
                weight.add(
                    weight.rows() == WIDTH
                        ? outerProduct.multiply(weight)
                        : weight.multiply(outerProduct),
                    factor));
    Summary adapter =
        summarizeChange(
            DType.BFLOAT16,
            (name, weight) ->
                weight.add(
                    TestMatrix.generateLowRank(name.hashCode(), weight.rows(), weight.columns(), 1),
                    2));

    assertThat(removal.verdict()).isEqualTo(Verdict.MODIFIED);
    assertThat(removal.message()).contains("one direction was removed from 8 matrices");
    assertThat(adapter.message()).contains("merged adapter of rank 1");
  }

  @Test
  void reportDrawsSpectraAndGroupsExperts() throws IOException {
    Map<String, TestMatrix> matrices = new TreeMap<>();
    for (int i = 0; i < 6; i++) {
      TestMatrix weight = TestMatrix.generate(i, 24, 24);
      matrices.put(
          "layers." + i / 3 + ".experts." + i % 3 + ".<w>.weight",
          weight.add(weight, i == 4 ? 1 : 0));
    }
    Path model = TestMatrix.saveModel(directory, DType.FLOAT32, matrices);
    String[] options = {
      "view=stats", "spectrum=true", "singularValues=all", "quantizationError=int4"
    };

    for (Report report :
        List.of(Rows.createReport(model, options), Rows.createReportFromRows(model, options))) {
      assertThat(report.text())
          .containsPattern("layers\\.\\*\\.experts\\.\\*\\.<w>\\.weight +6 ")
          .containsPattern("\n +1 +3 .* 1\n")
          .contains("not in the model's outputs", "Layers to keep in a wider type");
      assertThat(report.page())
          .contains("Metrics over the layers", "Singular values", "By layer and expert")
          .doesNotContain("<w>", "NaN<");
    }
  }

  private List<ViewRow> readSpectra(Map<String, TestMatrix> matrices) throws IOException {
    return Rows.of(
        TestMatrix.saveModel(directory, DType.FLOAT32, matrices),
        "view=stats",
        "spectrum=true",
        "singularValues=all");
  }

  /** Also checks that a report on the diff's rows gives the same message. */
  private Summary summarizeChange(DType dtype, BiFunction<String, TestMatrix, TestMatrix> change)
      throws IOException {
    Map<String, TestMatrix> weights = new TreeMap<>();
    for (int layer = 0; layer < 4; layer++) {
      weights.put(
          "layers." + layer + ".o.weight",
          TestMatrix.generate(100 + layer, WIDTH, WIDTH).roundTo(dtype));
      weights.put(
          "layers." + layer + ".proj.weight",
          TestMatrix.generate(200 + layer, 2 * WIDTH, WIDTH).roundTo(dtype));
    }
    String base = "base=" + TestMatrix.saveModel(directory.resolve("base"), dtype, weights);
    weights.replaceAll(change);
    Path tuned = TestMatrix.saveModel(directory.resolve("tuned"), dtype, weights);
    Summary summary =
        SummaryView.parseRow(Rows.of(tuned, "view=summary", base, "spectrum=true").get(0));
    assertThat(Rows.createReportFromRows(tuned, "view=diff", base, "spectrum=true").summary())
        .contains(summary.message());
    return summary;
  }
}
