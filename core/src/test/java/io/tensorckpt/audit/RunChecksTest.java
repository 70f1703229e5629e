package io.tensorckpt.audit;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorckpt.format.JsonValue;
import io.tensorckpt.streaming.StreamOffset;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.testing.Rows;
import io.tensorckpt.testing.SafetensorsBuilder;
import io.tensorckpt.testing.TrainingRunWriter;
import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.FileTime;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.Set;
import java.util.TreeMap;
import java.util.stream.Stream;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class RunChecksTest {
  private static final Shape SHAPE = Shape.of(32, 32);
  private static final String FIRST = "layers.0.weight";
  private static final String SECOND = "layers.1.weight";
  private static final String EXPERT = "layers.2.experts.0.weight";

  private static final String VECTOR_SUFFIX = "_vector";

  @TempDir Path directory;
  private Path run;
  private final Random random = new Random(1);
  private final Map<String, double[]> weights = new TreeMap<>();
  private final List<String> streamFindings = new ArrayList<>();
  private String storedOffset = StreamOffset.START.toJson();
  private DType dtype = DType.FLOAT32;
  private Shape shape = SHAPE;
  private int step;

  @BeforeEach
  void initializeWeights() {
    run = directory.resolve("run");
    Stream.of(FIRST, SECOND, EXPERT, "layers.2.experts.1.weight").forEach(this::initializeWeight);
  }

  private void initializeWeight(String name) {
    weights.put(
        name,
        Stream.generate(random::nextGaussian).limit(SHAPE.numel()).mapToDouble(it -> it).toArray());
  }

  private Path saveWeights(Path outputDirectory) throws IOException {
    SafetensorsBuilder builder = new SafetensorsBuilder();
    weights.forEach((name, values) ->
        builder.withTensor(
            name,
            dtype,
            name.endsWith(VECTOR_SUFFIX) ? Shape.of(shape.numel()) : shape,
            Arrays.copyOf(values, (int) shape.numel())));
    return builder.save(outputDirectory.resolve("model.safetensors")).getParent();
  }

  /** Updates the weights that are not in {@code frozenNames}, saves a step and polls the stream. */
  private void trainStep(double change, String... frozenNames) throws IOException {
    weights.forEach((name, values) -> {
      if (!List.of(frozenNames).contains(name)) {
        Arrays.setAll(values, i -> values[i] + change * random.nextGaussian());
      }
    });
    step += 10;
    saveWeights(run.resolve("checkpoint-" + step));
    StreamOffset start =
        StreamOffset.parse(
            new ByteArrayInputStream(storedOffset.getBytes(StandardCharsets.UTF_8)), "offset");
    StreamOffset end =
        Rows.ENGINE
            .createPoller(
                List.of(run.toString()),
                Rows.parseOptions("view=findings", "consecutive=true", "patience=0"))
            .poll(start)
            .end();
    storedOffset = end.toJson();
    end.findings().forEach(it -> streamFindings.add(it.step() + " " + it.kind()));
  }

  private List<String> collectFindings(Path path, String... options) {
    String[] allOptions =
        Stream.concat(Stream.of("view=findings", "consecutive=true"), Stream.of(options))
            .toArray(String[]::new);
    return Rows.formatRows(Rows.of(path, allOptions), "step", "kind");
  }

  private void assertBatchAndStreamFindings(String... expected) {
    assertThat(collectFindings(run)).containsExactlyInAnyOrder(expected);
    assertThat(collectFindings(run, "maxPartitionBytes=0")).containsExactlyInAnyOrder(expected);
    assertThat(streamFindings).containsExactlyInAnyOrder(expected);
  }

  @Test
  void layerFrozenFromStartIdleExpertAndEqualFinalStepPass() throws IOException {
    trainStep(0.01, FIRST);
    trainStep(0.01, FIRST);
    trainStep(0.01, FIRST, EXPERT);
    trainStep(0);
    assertBatchAndStreamFindings();
  }

  @Test
  void frozenLayerAndStallAreReportedOnce() throws IOException {
    trainStep(0.01);
    trainStep(0.01);
    trainStep(0.01, FIRST);
    trainStep(0);
    trainStep(0.01, FIRST);
    assertBatchAndStreamFindings("30 frozen", "40 stalled");
  }

  @Test
  void reinitializedAndRemovedTensorsNeedNoHistory() throws IOException {
    trainStep(0.01);
    initializeWeight(FIRST);
    trainStep(0.01);
    weights.remove(SECOND);
    trainStep(0.01);
    assertBatchAndStreamFindings("20 reinitialized", "30 tensors_removed");
  }

  @Test
  void zeroedTensorIsError() throws IOException {
    trainStep(0.01);
    Arrays.fill(weights.get(FIRST), 0);
    trainStep(0.01, FIRST);
    assertThat(collectFindings(run)).contains("20 zeroed").doesNotContain("20 jump");
  }

  @Test
  void runWithoutUpdatesFails() throws IOException {
    trainStep(0);
    trainStep(0);
    assertBatchAndStreamFindings("20 never_updated");
  }

  @Test
  void twoConsecutiveStallsFail() throws IOException {
    for (double change : new double[] {0, 0.01, 0, 0}) {
      trainStep(change);
    }
    assertBatchAndStreamFindings("30 stalled", "40 never_updated");
  }

  @Test
  void weightDecayAloneFails() throws IOException {
    trainStep(0);
    weights.values().forEach(values -> Arrays.setAll(values, i -> 0.999 * values[i]));
    trainStep(0);
    assertBatchAndStreamFindings("20 never_updated");
  }

  @Test
  void adapterWhoseLoraBStaysZeroFails() throws IOException {
    String loraB = "layers.0.lora_B.weight";
    weights.clear();
    initializeWeight("layers.0.lora_A.weight");
    weights.put(loraB, new double[(int) SHAPE.numel()]);
    trainStep(0.01, loraB);
    trainStep(0.01, loraB);
    trainStep(0.01);
    assertThat(collectFindings(run))
        .containsOnlyOnce("20 never_updated")
        .doesNotContain("30 never_updated");
  }

  @Test
  void truncatedOrFlattenedWeightFailsButResizedVocabularyDoesNot() throws IOException {
    for (Shape next : List.of(SHAPE, Shape.of(30, 32), SHAPE, Shape.of(16, 32), Shape.of(512))) {
      shape = next;
      trainStep(0.01);
    }
    assertThat(Set.copyOf(collectFindings(run)))
        .containsExactlyInAnyOrder(
            "20 tensors_changed",
            "30 tensors_changed",
            "40 tensors_changed",
            "50 tensors_changed",
            "40 tensors_removed",
            "50 tensors_removed");
  }

  @Test
  void trailingSpikeFailsUntilLaterStepRecovers() throws IOException {
    TrainingRunWriter writer = new TrainingRunWriter(run);
    String entries = "{\"loss\": 4}, {\"loss\": 4}, {\"loss\": 4}";
    writeLog(writer.save(10, 0.01), entries);
    writeLog(writer.save(20, 0.01), entries + ", {\"loss\": 11}");
    assertThat(collectFindings(run)).containsExactly("20 diverged_loss", "20 loss_spike");
    writeLog(writer.save(30, 0.01), entries + ", {\"loss\": 11}, {\"loss\": 4}");
    assertThat(collectFindings(run)).containsExactly("20 loss_spike");
  }

  @Test
  void nonFiniteEvaluationLossFails() throws IOException {
    TrainingRunWriter writer = new TrainingRunWriter(run);
    writer.save(10, 0.01);
    writeLog(writer.save(20, 0.01), "{\"loss\": 4}, {\"eval_loss\": 4}, {\"eval_loss\": NaN}");
    assertThat(collectFindings(run)).containsExactly("20 diverged_loss");
  }

  @Test
  void nullLossFailsUnlessEntryHasAnotherLoss() throws IOException {
    TrainingRunWriter writer = new TrainingRunWriter(run);
    String entries = "{\"loss\": 4}, {\"loss\": null, \"eval_loss\": 4}";
    writeLog(writer.save(10, 0.01), entries);
    writeLog(writer.save(20, 0.01), entries + ", {\"loss\": null}");
    assertThat(collectFindings(run)).containsExactly("20 diverged_loss");
  }

  @ParameterizedTest
  @CsvSource({"1024, 1.5", "1024, 0.5", "512, 0"})
  void scaledOrPartlyZeroedWeightNeedsNoHistory(int elementCount, double factor)
      throws IOException {
    trainStep(0.05);
    double[] values = weights.get(FIRST);
    Arrays.setAll(values, i -> i < elementCount ? factor * values[i] : values[i]);
    trainStep(0.05);
    assertBatchAndStreamFindings("20 jump");
  }

  @ParameterizedTest
  @CsvSource({"false, 20 frozen", "true, 30 never_updated"})
  void trainingOnlyVectorsIsErrorOnlyAfterMatrices(boolean trainsMatricesFirst, String expected)
      throws IOException {
    String[] matrices = weights.keySet().toArray(String[]::new);
    initializeWeight("norm.weight" + VECTOR_SUFFIX);
    trainStep(0.01);
    trainStep(0.01, trainsMatricesFirst ? new String[0] : matrices);
    trainStep(0.01, matrices);
    assertBatchAndStreamFindings(expected);
  }

  @Test
  void buffersMayResetOnlyInAllLayers() throws IOException {
    String[] counters = {"layers.0.count" + VECTOR_SUFFIX, "layers.1.count" + VECTOR_SUFFIX};
    for (int zeroCount : new int[] {0, 2, 0, 1}) {
      initializeWeight("feature_queue");
      for (int i = 0; i < counters.length; i++) {
        weights.put(counters[i], new double[(int) SHAPE.numel()]);
        Arrays.fill(weights.get(counters[i]), i < zeroCount ? 0 : 1e-3 + 1e-6 * step);
      }
      trainStep(0.01, counters);
    }
    assertThat(collectFindings(run))
        .filteredOn(it -> !it.matches(".*(constant|all_zero)"))
        .containsExactly("40 zeroed");
  }

  @Test
  void changedConfigFailsAndDamagedOneIsReportedOnce() throws IOException {
    for (String value : List.of("1}", "1, \"use_cache\": true}", "2}", "")) {
      Path stepDirectory = Files.createDirectories(run.resolve("checkpoint-" + (step + 10)));
      Files.writeString(stepDirectory.resolve("config.json"), "{\"rope_theta\": " + value);
      trainStep(0.01);
    }
    assertBatchAndStreamFindings("30 config_changed", "40 damaged_sidecar");
    assertThat(collectFindings(run, "ignoreConfigKeys=rope_theta"))
        .containsExactly("40 damaged_sidecar");
  }

  @ParameterizedTest
  @CsvSource({"final, null reinitialized", "checkpoint-30-final, 30 reinitialized", "pretrained,"})
  void modelOutsideSeriesIsComparedUnlessItIsInput(String name, String expected)
      throws IOException {
    trainStep(0.01);
    trainStep(0.01);
    assertThat(collectFindings(saveWeights(run.resolve(name)).getParent())).isEmpty();
    initializeWeight(FIRST);
    saveWeights(run.resolve(name));
    assertThat(collectFindings(run)).isEqualTo(Stream.ofNullable(expected).toList());
  }

  private static void writeLog(Path stepDirectory, String entries) throws IOException {
    Files.writeString(
        stepDirectory.resolve("trainer_state.json"), "{\"log_history\": [" + entries + "]}");
  }

  @ParameterizedTest
  @CsvSource({"0, 1.5, null jump", "0.01, 1.5, null jump", "0, 0.999,", "0.01, 1,"})
  void reportsScaledWeightOfFinalModel(double change, double scale, String expected)
      throws IOException {
    trainStep(0.01);
    trainStep(0.01);
    weights
        .values()
        .forEach(values -> Arrays.setAll(values, i -> values[i] + change * random.nextGaussian()));
    weights.put(FIRST, Arrays.stream(weights.get(FIRST)).map(it -> it * scale).toArray());
    saveWeights(run.resolve("final"));
    assertThat(collectFindings(run)).isEqualTo(Stream.ofNullable(expected).toList());
  }

  @Test
  void reportsChangedConfigOfFinalModel() throws IOException {
    trainStep(0.01);
    trainStep(0.01);
    saveWeights(run.resolve("final"));
    for (String name : List.of("checkpoint-10", "checkpoint-20", "final")) {
      Files.writeString(
          run.resolve(name + "/config.json"),
          "{\"rope_theta\": 10, \"use_cache\": " + name.equals("final") + "}");
    }
    assertThat(collectFindings(run)).isEmpty();
    Files.writeString(run.resolve("final/config.json"), "{\"rope_theta\": 20}");
    assertThat(collectFindings(run)).containsExactly("null config_changed");
  }

  @Test
  void finalModelIsComparedWithLastStep() throws IOException {
    trainStep(0.01);
    trainStep(0.01);
    assertThat(collectFindings(saveWeights(run))).isEmpty();
    initializeWeight(FIRST);
    assertThat(collectFindings(saveWeights(run))).containsExactly("null reinitialized");
  }

  @Test
  void subdirectoriesThatRepeatStepNumberArePaired() throws IOException {
    saveWeights(run.resolve("checkpoint-10/global_step10"));
    initializeWeight(FIRST);
    saveWeights(run.resolve("checkpoint-20/global_step20"));
    assertThat(collectFindings(run)).containsExactly("20 reinitialized");
  }

  @Test
  void runWithoutComparableStepsIsNotAudited() throws IOException {
    Path first = saveWeights(run.resolve("abc-step1"));
    saveWeights(run.resolve("def-step2"));
    assertThat(collectFindings(first)).containsExactly("null not_audited");
    assertThat(collectFindings(run)).containsExactly("2 not_audited");
  }

  @Test
  void stepFileWithoutTensorsIsIncomplete() throws IOException {
    SafetensorsBuilder.ofNames("w").save(run.resolve("step10.safetensors"));
    new SafetensorsBuilder().save(run.resolve("step20.safetensors"));
    assertThat(collectFindings(run)).contains("20 incomplete_step");
  }

  @Test
  void omittedRecomputedBufferPasses() throws IOException {
    shape = Shape.of(SHAPE.numel());
    initializeWeight("rotary.inv_freq");
    trainStep(0.01);
    weights.remove("rotary.inv_freq");
    trainStep(0.01);
    assertBatchAndStreamFindings();
  }

  @Test
  void updatesBelowBfloat16PrecisionAreWarning() throws IOException {
    dtype = DType.BFLOAT16;
    for (double change : new double[] {0, 2e-4, 1.5e-4, 1.5e-4}) {
      trainStep(change);
    }
    assertBatchAndStreamFindings("30 lost_updates");
  }

  @Test
  void restartIsSurge() throws IOException {
    for (double change : new double[] {0.01, 0.01, 0.001, 0.001, 0.001, 0.01}) {
      trainStep(change);
    }
    assertBatchAndStreamFindings("60 surge");
  }

  @Test
  void streamReportsEmptyStepOnceAnotherFollows() throws IOException {
    trainStep(0.01);
    step += 10;
    Files.createDirectory(run.resolve("checkpoint-20"));
    assertThat(collectFindings(run)).containsExactly("20 incomplete_step");
    trainStep(0.01);
    trainStep(0.01);
    assertBatchAndStreamFindings("20 incomplete_step");
  }

  @Test
  void firstStepIsComparedWithBase() throws IOException {
    Path initialModel = saveWeights(directory.resolve("initial"));
    trainStep(0.01);
    trainStep(0.01);
    assertThat(collectFindings(run, "base=" + initialModel)).isEmpty();
    initializeWeight(FIRST);
    assertThat(collectFindings(run, "base=" + saveWeights(directory.resolve("other"))))
        .containsExactly("10 reinitialized");
  }

  @Test
  void tokensMayDifferFromBaseButNotBetweenSteps() throws IOException {
    Path initialModel = saveWeights(directory.resolve("initial"));
    Files.writeString(initialModel.resolveSibling("vocab.txt"), "a");
    for (String vocabulary : List.of("a\npad", "a\npad", "pad\na")) {
      Path stepDirectory = Files.createDirectories(run.resolve("checkpoint-" + (step + 10)));
      Files.writeString(stepDirectory.resolve("vocab.txt"), vocabulary);
      trainStep(0.01);
    }
    assertThat(collectFindings(run, "base=" + initialModel)).containsExactly("30 config_changed");
  }

  @Test
  void modifiedAfterKeepsHistory() throws IOException {
    for (double change : new double[] {0.001, 0.001, 0.02, 0.02, 0.3}) {
      trainStep(change);
    }
    for (int oldStep = 10; oldStep < 50; oldStep += 10) {
      Files.setLastModifiedTime(
          run.resolve("checkpoint-" + oldStep + "/model.safetensors"), FileTime.fromMillis(0));
    }
    assertThat(collectFindings(run)).containsExactly("30 jump", "50 jump");
    assertThat(collectFindings(run, "modifiedAfter=2001-01-01")).containsExactly("50 jump");
  }

  @Test
  void sidecarsOfEveryStepAreChecked() throws IOException {
    TrainingRunWriter writer = new TrainingRunWriter(run);
    Files.writeString(writer.save(10, 0.01).resolve("trainer_state.json"), "{\"log_hist");
    String log = "{\"log_history\": [{\"step\": 15, \"loss\": NaN}, {\"step\": 20, \"loss\": 2}]}";
    Files.writeString(writer.save(20, 0.01).resolve("trainer_state.json"), log);
    Files.writeString(writer.save(30, 0.01).resolve("trainer_state.json"), log);
    assertThat(collectFindings(run)).containsExactly("10 damaged_sidecar", "20 diverged_loss");
  }

  @Test
  void eachRunOfSweepHasItsOwnSummary() throws IOException {
    for (int seed = 1; seed <= 2; seed++) {
      TrainingRunWriter writer = new TrainingRunWriter(run.resolve("seed-" + seed));
      writer.save(10, 0.01);
      writer.save(20, 0.01);
      writer.save(30, seed == 2 ? 0.3 : 0.01);
    }
    new TrainingRunWriter(run.resolve("seed-3")).save(10, 0.01);
    assertThat(
            Rows.formatRows(
                Rows.of(run, "view=summary", "consecutive=true"), "checkpoint", "verdict"))
        .map(row -> row.replace("file:" + run + "/", ""))
        .containsExactly("seed-1 clean", "seed-2 failed", "seed-3 clean");
    assertThat(Rows.createReport(run, "view=diff", "consecutive=true").text())
        .contains("30 of seed-1", "30 of seed-2");
  }

  @Test
  void storedHistoriesParse() throws IOException {
    try (InputStream in = RunChecksTest.class.getResourceAsStream("/runs/histories-2.json")) {
      assertThat(RunHistories.parseJson(JsonValue.parse(in, "histories")).historiesByCheckpoint())
          .isEqualTo(
              Map.of(
                  "s3a://runs/checkpoint-30/model.safetensors",
                  new StepHistory(
                      List.of(new Interval(10, 20, 0.25)), Set.of(-2, 0x77), 20, 0.75)));
    }
  }
}
