package io.tensorckpt.scan;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorckpt.engine.Engine;
import io.tensorckpt.exec.ProgressListener;
import io.tensorckpt.exec.ThreadExecutor;
import io.tensorckpt.option.Defaults;
import io.tensorckpt.option.InputTable;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.testing.Rows;
import io.tensorckpt.testing.SafetensorsBuilder;
import io.tensorckpt.testing.TestCheckpoints;
import io.tensorckpt.view.ViewRow;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicLong;
import org.jspecify.annotations.Nullable;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Diffs that have a tensor in common read it once, and give the same metrics as separate diffs. */
class MultiCheckpointDiffTest {
  /** Large enough that sharing saves more than the planner's threshold for local files. */
  private static final Shape SHAPE = Shape.of(1536, 2048);

  private static final int STEP_COUNT = 6;
  private static final String[] METRICS = {
    "name", "index", "changed", "l2_diff", "max_abs_diff", "cosine", "l2_norm", "base_l2_norm"
  };

  @TempDir static Path run;
  private static final List<Path> STEPS = new ArrayList<>();

  @BeforeAll
  static void saveSteps() throws IOException {
    double[] values = SafetensorsBuilder.generateGaussian(0, (int) SHAPE.numel());
    double[] update = SafetensorsBuilder.generateGaussian(1, values.length);
    for (int step = 0; step < STEP_COUNT; step++) {
      Arrays.setAll(values, i -> values[i] + 0.01 * update[i]);
      // The zero rows span several chunks of the shared read.
      Arrays.fill(values, 30 * 2048, 70 * 2048, 0);
      values[900 * 2048 + 5] = 3;
      DType dtype = step == 3 ? DType.BFLOAT16 : DType.FLOAT32;
      STEPS.add(
          new SafetensorsBuilder()
              .withTensor("w", dtype, SHAPE, values)
              .save(run.resolve("step-" + step + "/model.safetensors")));
    }
  }

  @Test
  void runReadsEachStepOnce() throws IOException {
    List<ViewRow> expected = new ArrayList<>();
    for (int step = 1; step < STEP_COUNT; step++) {
      expected.addAll(Rows.of(STEPS.get(step), "view=diff", "base=" + STEPS.get(step - 1)));
    }
    assertSameMetrics(
        runInOneRead(List.of(run.toString()), "view=diff", "consecutive=true"), expected);
  }

  @ParameterizedTest
  @ValueSource(strings = {"rtol=0", "axis=0", "axis=1"})
  void baseIsReadOnce(String option) throws IOException {
    String[] options = {"view=diff", "base=" + STEPS.get(0), option};
    List<ViewRow> expected = new ArrayList<>();
    STEPS.forEach(step -> expected.addAll(Rows.of(step, options)));
    assertSameMetrics(runInOneRead(List.of(run.toString()), options), expected);
  }

  @Test
  void pairsWithCyclesReadEachModelOnce() throws IOException {
    List<List<@Nullable String>> pairs = new ArrayList<>();
    List<ViewRow> expected = new ArrayList<>();
    for (int[] pair : new int[][] {{0, 1}, {4, 5}, {0, 2}, {1, 2}, {2, 4}, {3, 3}, {0, 5}}) {
      pairs.add(List.of(STEPS.get(pair[1]).toString(), STEPS.get(pair[0]).toString()));
      expected.addAll(Rows.of(STEPS.get(pair[1]), "view=diff", "base=" + STEPS.get(pair[0])));
    }
    Map<String, String> table =
        new InputTable("pairsTable", "lineage", List.of("path", "base")).toOptions(pairs);
    assertSameMetrics(
        runInOneRead(
            List.of(),
            "view=diff",
            "pairsTable=lineage",
            "paths=" + table.get("paths"),
            "pairBases=" + table.get("pairBases")),
        expected);
  }

  @Test
  void findingsOfARunTakeOneRead() throws IOException {
    List<String> expected = Rows.formatRows(Rows.of(run, "view=findings"), "checkpoint", "message");
    assertThat(expected)
        .anyMatch(row -> row.contains("30-69"))
        .anyMatch(row -> row.contains("Row 900, column 5"));
    List<ViewRow> actual =
        runInOneRead(List.of(run.toString()), "view=findings", "consecutive=true");
    assertThat(Rows.formatRows(actual, "checkpoint", "message")).containsAll(expected);
  }

  @Test
  void longSlicesAreReadOnce(@TempDir Path directory) throws IOException {
    Shape shape = Shape.of(2, 3, 1 << 20);
    List<ViewRow> expected = new ArrayList<>();
    List<Path> models = new ArrayList<>();
    for (int i = 0; i < 2; i++) {
      models.add(
          new SafetensorsBuilder()
              .withTensor(
                  "w", DType.FLOAT32, shape, SafetensorsBuilder.generateGaussian(i, 1_200_000))
              .save(directory.resolve("m" + i + ".safetensors")));
      expected.addAll(Rows.of(models.get(i), "view=diff", "base=" + models.get(0), "axis=1"));
    }
    assertSameMetrics(
        runInOneRead(
            models, List.of(directory.toString()), "view=diff", "base=" + models.get(0), "axis=1"),
        expected);
  }

  private static void assertSameMetrics(List<ViewRow> actual, List<ViewRow> expected) {
    assertThat(Rows.formatRows(actual, METRICS)).isEqualTo(Rows.formatRows(expected, METRICS));
  }

  private static List<ViewRow> runInOneRead(List<String> paths, String... options)
      throws IOException {
    return runInOneRead(STEPS, paths, options);
  }

  private static List<ViewRow> runInOneRead(List<Path> files, List<String> paths, String... options)
      throws IOException {
    AtomicLong bytesRead = new AtomicLong();
    ProgressListener counter =
        new ProgressListener() {
          @Override
          public void onTaskFinished(long taskBytes) {
            bytesRead.addAndGet(taskBytes);
          }
        };
    List<ViewRow> rows = new ArrayList<>();
    new Engine(new ThreadExecutor(TestCheckpoints.ACCESS, 2, counter), Defaults.WITHOUT_SPARK)
        .query(paths, Rows.parseOptions(options), column -> true)
        .forEach(rows::add);
    long storedBytes = 0;
    for (Path file : files) {
      storedBytes += Files.size(file);
    }
    assertThat(bytesRead.get()).isBetween(storedBytes * 99 / 100, storedBytes);
    return rows;
  }
}
