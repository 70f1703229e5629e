package io.tensorckpt.scan;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorckpt.aggregate.Comparison;
import io.tensorckpt.aggregate.DiffAggregator;
import io.tensorckpt.aggregate.Tolerance;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.testing.Rows;
import io.tensorckpt.testing.SafetensorsBuilder;
import io.tensorckpt.testing.TestCheckpoints;
import io.tensorckpt.view.ViewRow;
import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Random;
import java.util.function.IntToDoubleFunction;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.EnumSource;

class ExplanationTest {
  @TempDir Path directory;

  private final SafetensorsBuilder base = new SafetensorsBuilder();
  private final SafetensorsBuilder loaded = new SafetensorsBuilder();
  private final List<String> expectedRows = new ArrayList<>();
  private DType baseDtype = DType.FLOAT32;
  private DType loadedDtype = DType.FLOAT32;

  /** Each operation is applied naively, and again with one wrong element at the end. */
  @ParameterizedTest
  @CsvSource({
    "FLOAT32,FLOAT32",
    "BFLOAT16,BFLOAT16",
    "FLOAT16,FLOAT16",
    "FLOAT64,FLOAT64",
    "FLOAT32,BFLOAT16",
    "FLOAT16,FLOAT32"
  })
  void explainsAnOperationOnlyIfItHoldsForEveryElement(DType from, DType to) throws IOException {
    baseDtype = from;
    loadedDtype = to;
    Random random = new Random((from + " " + to).hashCode());
    for (int trial = 0; trial < 3; trial++) {
      int size = 5 + random.nextInt(120);
      Shape shape = Shape.of(size, size);
      double[] values = roundValues(generateValues(random.nextLong(), size * size, 0, 0.1), from);
      List<Integer> order = new ArrayList<>(IntStream.range(0, size).boxed().toList());
      Collections.shuffle(order, random);
      double scale = (random.nextBoolean() ? 1 : -1) * (1.2 + random.nextDouble());
      double offset = 0.5 + random.nextDouble();
      addOperation("transposed", shape, values, i -> values[i % size * size + i / size]);
      addOperation("permuted", shape, values, i -> values[order.get(i / size) * size + i % size]);
      addOperation("permuted", shape, values, i -> values[i / size * size + order.get(i % size)]);
      addOperation("scaled", shape, values, i -> values[i] * scale);
      addOperation("offset", shape, values, i -> values[i] + offset);
      addOperation("zeroed", shape, values, i -> 0);
    }
    assertExplanations();
  }

  @ParameterizedTest
  @EnumSource(names = {"BFLOAT16", "FLOAT16", "FLOAT8_E4M3FN", "FLOAT8_E5M2"})
  void explainsRoundingInBothDirections(DType narrow) throws IOException {
    Shape shape = Shape.of(100, 100);
    double[] values = generateValues(1, 10_000, 0, 0.02);
    double[] rounded = roundValues(values, narrow);
    for (DType stored : List.of(narrow, DType.FLOAT32)) {
      baseDtype = DType.FLOAT32;
      loadedDtype = stored;
      addOperation("rounded", shape, values, i -> rounded[i]);
      baseDtype = stored;
      loadedDtype = DType.FLOAT32;
      addOperation("rounded", shape, rounded, i -> values[i]);
    }
    assertExplanations();
  }

  @ParameterizedTest
  @EnumSource(names = {"FLOAT32", "BFLOAT16", "FLOAT16"})
  void doesNotExplainTraining(DType dtype) throws IOException {
    baseDtype = loadedDtype = dtype;
    long seed = 0;
    for (int numel : new int[] {1, 8, 64, 4096}) {
      for (double stepSize : new double[] {1e-6, 1e-4, 1e-3, 1e-2}) {
        // Weights, trained norm weights, and initial norm weights and biases.
        for (double[] moments : new double[][] {{0, 0.02}, {1, 0.02}, {1, 0}, {0, 0}}) {
          double[] values =
              roundValues(generateValues(seed++, numel, moments[0], moments[1]), dtype);
          double[] update = generateValues(seed++, numel, stepSize / 2, stepSize);
          addPair(
              "null", Shape.of(numel), values, computeValues(numel, i -> values[i] + update[i]));
        }
      }
    }
    assertExplanations();
  }

  @ParameterizedTest
  @CsvSource({"FLOAT32,FLOAT32", "BFLOAT16,BFLOAT16", "FLOAT32,BFLOAT16"})
  void readsTrainedAndScaledTensorsOnce(DType from, DType to) throws IOException {
    baseDtype = from;
    loadedDtype = to;
    for (double stepSize : new double[] {3e-5, 3e-4, 1e-3}) {
      for (Shape shape : List.of(Shape.of(100, 100), Shape.of(500))) {
        int numel = (int) shape.numel();
        double[] values =
            generateValues(1, numel, shape.rank() == 1 ? 1 : 0, shape.rank() == 1 ? 0.2 : 0.02);
        double[] update =
            generateValues(2, numel, 0, shape.rank() == 1 ? 10 * stepSize + 2e-3 : stepSize);
        addPair("null", shape, values, computeValues(numel, i -> values[i] + update[i]));
      }
    }
    double[] unscaled = generateValues(3, 100_000, 0, 0.02);
    addPair(
        "scaled", Shape.of(100, 1000), unscaled, computeValues(100_000, i -> -1.5 * unscaled[i]));
    List<TensorDescriptor> baseTensors = saveTensors(base, "base.safetensors");
    List<TensorDescriptor> tensors = saveTensors(loaded, "loaded.safetensors");
    for (int i = 0; i < tensors.size(); i++) {
      TensorDescriptor tensor = tensors.get(i);
      TensorDescriptor baseTensor = baseTensors.get(i);
      try (ReadSession session = new ReadSession(TestCheckpoints.ACCESS)) {
        Comparison comparison =
            new DiffAggregator(tensor, baseTensor, new Tolerance(0, 0), true).aggregateAll(session);
        assertThat(
                new Explainer(tensor, baseTensor, comparison, session)
                    .findExplanation(new MoveCandidates(List.of(baseTensor)), false))
            .isEqualTo(tensor.numel() == unscaled.length ? Explanation.SCALED : null);
        assertThat(session.bytesRead())
            .as(tensor.name())
            .isEqualTo(tensor.data().length() + baseTensor.data().length());
      }
    }
  }

  @Test
  void doesNotExplainConstantsOrShuffledElements() throws IOException {
    addPair("null", Shape.of(), new double[] {2}, new double[] {4});
    addPair("null", Shape.of(32), computeValues(32, i -> 1), computeValues(32, i -> 3));
    addPair("null", Shape.of(32), computeValues(32, i -> 3), computeValues(32, i -> 1));
    addPair(
        "null", Shape.of(2, 3), new double[] {1, 2, 3, 4, 5, 6}, new double[] {6, 2, 3, 4, 5, 1});
    addPair("null", Shape.of(3), new double[] {1, 2, 3}, new double[] {0, 0, Double.NaN});
    assertExplanations();
  }

  @Test
  void findsMovedTensorsAcrossTasks() throws IOException {
    for (Shape shape : List.of(Shape.of(100), Shape.of(100, 100))) {
      double mean = shape.rank() == 1 ? 1 : 0;
      double[] first = generateValues(1, (int) shape.numel(), mean, 0.02);
      double[] second = generateValues(2, (int) shape.numel(), mean, 0.02);
      addOperation("moved", shape, first, i -> second[i]);
      addOperation("moved", shape, second, i -> first[i]);
    }
    assertExplanations("maxPartitionBytes=1");
  }

  @Test
  void explainsSwappedShapesOnlyIfTheValuesAreTransposed() throws IOException {
    base.withTensor("a", DType.FLOAT32, Shape.of(2, 3), 1, 2, 3, 4, 5, 6)
        .withTensor("b", DType.FLOAT32, Shape.of(2, 3), 1, 2, 3, 4, 5, 6);
    loaded
        .withTensor("a", DType.FLOAT16, Shape.of(3, 2), 1, 4, 2, 5, 3, 6)
        .withTensor("b", DType.FLOAT32, Shape.of(3, 2), 1, 2, 3, 4, 5, 6);
    assertThat(Rows.formatRows(readDiff(), "name", "status", "explanation"))
        .containsExactly("a reshaped transposed", "b reshaped null");
  }

  @Test
  void doesNotExplainSlices() throws IOException {
    addPair("zeroed", Shape.of(2, 2), new double[] {1, 2, 3, 4}, new double[4]);
    assertThat(Rows.formatRows(readDiff("axis=0"), "explanation")).containsExactly("null", "null");
  }

  private void addOperation(
      String explanation, Shape shape, double[] values, IntToDoubleFunction operation) {
    double[] result = computeValues(values.length, operation);
    addPair(explanation, shape, values, result);
    double[] corrupted = result.clone();
    corrupted[values.length - 1] += 0.75;
    addPair("null", shape, values, corrupted);
  }

  private void addPair(String explanation, Shape shape, double[] baseValues, double[] values) {
    String name = "t" + expectedRows.size();
    base.withTensor(name, baseDtype, shape, baseValues);
    loaded.withTensor(name, loadedDtype, shape, values);
    expectedRows.add(name + " " + explanation);
  }

  private void assertExplanations(String... options) throws IOException {
    assertThat(Rows.formatRows(readDiff(options), "name", "explanation"))
        .containsExactlyInAnyOrderElementsOf(expectedRows);
  }

  private List<ViewRow> readDiff(String... options) throws IOException {
    List<String> allOptions = new ArrayList<>(List.of(options));
    allOptions.add("view=diff");
    allOptions.add("base=" + base.save(directory.resolve("base.safetensors")));
    return Rows.of(
        loaded.save(directory.resolve("loaded.safetensors")), allOptions.toArray(String[]::new));
  }

  private List<TensorDescriptor> saveTensors(SafetensorsBuilder builder, String fileName)
      throws IOException {
    return TestCheckpoints.discover(builder.save(directory.resolve(fileName)))
        .checkpoints()
        .get(0)
        .tensors();
  }

  private double[] roundValues(double[] values, DType dtype) throws IOException {
    Path file =
        new SafetensorsBuilder()
            .withTensor("t", dtype, Shape.of(values.length), values)
            .save(directory.resolve("rounded.safetensors"));
    return TestCheckpoints.decodeValues(
        TestCheckpoints.loadTensors(file).values().iterator().next());
  }

  private static double[] generateValues(long seed, int count, double mean, double deviation) {
    Random random = new Random(seed);
    return computeValues(count, i -> mean + deviation * random.nextGaussian());
  }

  private static double[] computeValues(int count, IntToDoubleFunction function) {
    return IntStream.range(0, count).mapToDouble(function).toArray();
  }
}
