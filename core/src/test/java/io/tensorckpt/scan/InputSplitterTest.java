package io.tensorckpt.scan;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.catchThrowable;

import io.tensorckpt.exec.InlineExecutor;
import io.tensorckpt.exec.ProgressListener;
import io.tensorckpt.exec.TaskScope;
import io.tensorckpt.exec.ThreadExecutor;
import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.option.Defaults;
import io.tensorckpt.option.InputTable;
import io.tensorckpt.option.ReadOptions;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.testing.Rows;
import io.tensorckpt.testing.SafetensorsBuilder;
import io.tensorckpt.testing.TestCheckpoints;
import io.tensorckpt.testing.TrainingRunWriter;
import io.tensorckpt.view.Projection;
import io.tensorckpt.view.Query;
import io.tensorckpt.view.QueryPlan;
import io.tensorckpt.view.RowFilter;
import io.tensorckpt.view.View;
import io.tensorckpt.view.ViewColumn;
import io.tensorckpt.view.ViewType;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;
import org.apache.commons.lang3.SerializationUtils;
import org.apache.hadoop.conf.Configuration;
import org.jspecify.annotations.Nullable;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** A query has the same rows whether the driver plans it, or each task plans its own part. */
class InputSplitterTest {
  @TempDir static Path registry;

  private record Result(List<String> rows, int splitCount) {}

  private record SuffixFilter(String suffix) implements RowFilter {
    @Override
    public List<String> columns() {
      return List.of("checkpoint");
    }

    @Override
    public boolean test(@Nullable Object[] row) {
      return row[0] instanceof String path && path.endsWith(suffix);
    }
  }

  @BeforeAll
  static void saveRegistry() throws IOException {
    for (int i = 0; i < 6; i++) {
      saveModel("team=a/m" + i + "/model.safetensors", i);
      saveModel("flat/v" + i + ".safetensors", i);
    }
    saveModel("team=b/nan/model.safetensors", Double.NaN);
    SafetensorsBuilder.truncateLastByte(saveModel("team=b/cut/model.safetensors", 1));
    SafetensorsBuilder.ofNames("other")
        .save(registry.resolve("team=b/unrelated/model.safetensors"));
    saveModel("team=b/shards/part-00001-of-00002.safetensors", 1);
    writeText("README.md", "A registry");
    writeText("docs/a/notes.txt", "No model");
    writeText("docs/b/notes.txt", "No model");
    writeText("docs/c/notes.txt", "No model");
    writeText("team=b/orphan/config.json", "{\"architectures\": [\"LlamaForCausalLM\"]}");
    // Each is a sidecar only if a directory above it holds readable weights.
    writeText("flat/export/net.pte", "weights");
    writeText("team=b/export/net.pte", "weights");
    writeText("team=a/m0/onnx/net.pte", "weights");
  }

  @ParameterizedTest
  @ValueSource(strings = {"tensors", "stats", "files", "checkpoints", "findings", "summary"})
  void rowsAreTheSame(String view) {
    assertSameRows(
        List.of(registry.toString(), registry + "/docs"), "view=" + view, "partitionColumns=team");
    assertSameRows(
        List.of(registry + "/team=*/*", registry + "/team=b/shards/part-*-of-00002.safetensors"),
        "view=" + view);
  }

  @Test
  void everyFormatIsDiscoveredAlike() {
    assertSameRows(List.of(TestCheckpoints.FIXTURES.toString()), "view=files");
  }

  @ParameterizedTest
  @ValueSource(strings = {"diff", "summary"})
  void pairsAreTheSame(String view) {
    assertSameRows(List.of(registry.toString()), "view=" + view, "base=" + registry + "/team=a/m1");
    List<List<@Nullable String>> pairs = new ArrayList<>();
    for (String child :
        List.of(
            "team=a/m1", "team=a/m2", "team=b/cut", "team=b/nan", "team=b/unrelated", "deleted")) {
      pairs.add(List.of(registry + "/" + child, registry + "/team=a/m0"));
      pairs.add(List.of(registry + "/flat/v1.safetensors", registry + "/" + child));
    }
    List<String> rows = assertSamePairRows(pairs, "view=" + view, "ignoreMissingFiles=true");
    assertThat(rows).hasSize(view.equals("summary") ? 10 : 12);
  }

  @Test
  void pairThatTwoRowsNameHasOneSummary() {
    String base = registry + "/team=a/m0";
    List<List<@Nullable String>> pairs =
        List.of(
            List.of(registry + "/team=a/m1", base),
            List.of(registry + "/team=a/m2", base),
            List.of(registry + "/team=a/m1/model.safetensors", base + "/model.safetensors"));

    assertThat(assertSamePairRows(pairs, "view=summary")).hasSize(2);
  }

  @Test
  void pairWithoutSelectedTensorsIsIncomparable() {
    String other = registry + "/team=b/unrelated";
    List<List<@Nullable String>> pairs =
        List.of(List.of(registry + "/team=a/m1", registry + "/team=a/m1"), List.of(other, other));

    assertThat(assertSamePairRows(pairs, "view=summary", "include=^w$", "base.include=^w$"))
        .hasSize(2)
        .anySatisfy(
            row -> assertThat(row).contains("incomparable, false", "no tensor was selected"));
  }

  @Test
  void verdictOfAPairDoesNotDependOnOtherRows(@TempDir Path directory) throws IOException {
    TrainingRunWriter run = new TrainingRunWriter(directory);
    String step = run.save(1, 0.01).toString();
    String weights = step + "/model.safetensors";
    Path export = Files.createDirectory(directory.resolve("export"));
    Files.copy(Path.of(weights), export.resolve("model.safetensors"));
    String later = run.save(2, 0.01).toString();
    List<List<@Nullable String>> pairs =
        List.of(List.of(export.toString(), step), List.of(later, later));

    assertThat(assertSamePairRows(pairs, "view=summary"))
        .noneMatch(row -> row.contains("incomparable"));
  }

  @Test
  void pathFilterKeepsTheManifestAndTheSidecars(@TempDir Path directory) throws IOException {
    for (String team : List.of("a", "b")) {
      saveModel(directory.resolve("team=" + team + "/v1.safetensors").toString(), 1);
      Files.writeString(directory.resolve("team=" + team + "/vocab.txt"), "edited");
    }
    Files.writeString(directory.resolve("release.sha256"), "0".repeat(64) + "  team=a/vocab.txt\n");
    View<?> view = createView(List.of(directory.toString()), 1000, "view=summary");

    assertThat(runQuery(view, new SuffixFilter("a/v1.safetensors")).rows)
        .singleElement()
        .asString()
        .contains("digest_mismatch")
        .isIn(runQuery(view).rows);
  }

  @Test
  void ignoreMissingFilesSkipsOnlyADeletedArchive(@TempDir Path directory) throws IOException {
    Path archive =
        Files.copy(
            TestCheckpoints.FIXTURES.resolve("archives/pax.tar"), directory.resolve("a.tar"));
    ScanPlan<?, ?> plan =
        planQuery(createView(List.of(archive.toString()), 1000, "view=stats", "onError=fail"))
            .getDriverPlan();
    assertThat(plan.getItems()).isNotEmpty();
    TaskScope scope =
        new TaskScope(new FileAccess(new Configuration(false)), 0, bytes -> {}, bytes -> {});

    Files.write(archive, new byte[1]);
    try (ScanCursor<?, ?> cursor = plan.openCursor(scope, true)) {
      assertThatThrownBy(cursor::next).isInstanceOf(FileReadException.class);
    }
    Files.delete(archive);
    try (ScanCursor<?, ?> cursor = plan.openCursor(scope, true)) {
      assertThat(cursor.next()).isNull();
    }
  }

  @Test
  void corruptFileFailsWithTheSameMessage() {
    List<String> paths = List.of(registry + "/team=a", registry + "/team=b/cut");
    Throwable expected = catchThrowable(() -> runQuery(paths, 1000, "view=stats", "onError=fail"));
    assertThat(expected).hasMessageContaining("cut/model.safetensors");
    assertThatThrownBy(() -> runQuery(paths, 1, "view=stats", "onError=fail"))
        .hasMessage(expected.getMessage());
  }

  @Test
  void driverPlansOnlyTheLargeModel(@TempDir Path directory) throws IOException {
    Path large =
        new SafetensorsBuilder()
            .withTensor("w", DType.FLOAT32, Shape.of(1 << 27))
            .save(directory.resolve("model.safetensors"));
    QueryPlan<?, ?> plan =
        planQuery(createView(List.of(registry + "/team=a", large.toString()), 1, "view=stats"));
    assertThat(plan.getTaskSplits()).isNotEmpty();
    assertThat(plan.getDriverPlan().getItems()).hasSize(1);
    assertThat(plan.getDriverPlan().getInputBytes()).isEqualTo(4L << 27);
  }

  private static List<String> assertSamePairRows(
      List<List<@Nullable String>> pairs, String... options) {
    List<String> all = new ArrayList<>(List.of(options));
    all.add("pairsTable=lineage");
    new InputTable("pairsTable", "lineage", List.of("path", "base"))
        .toOptions(pairs)
        .forEach((key, value) -> all.add(key + "=" + value));
    return assertSameRows(List.of(), all.toArray(String[]::new));
  }

  private static List<String> assertSameRows(List<String> paths, String... options) {
    Result whole = runQuery(paths, Integer.MAX_VALUE, options);
    Result split = runQuery(paths, 1, options);
    assertThat(whole.splitCount).isZero();
    assertThat(split.splitCount).isGreaterThan(1);
    assertThat(split.rows.stream().sorted().toList())
        .isNotEmpty()
        .isEqualTo(whole.rows.stream().sorted().toList());
    return whole.rows;
  }

  private static Result runQuery(List<String> paths, int threshold, String... options) {
    return runQuery(createView(paths, threshold, options));
  }

  private static <T> Result runQuery(View<T> view, RowFilter... filters) {
    QueryPlan<?, T> plan = planQuery(view).withFilters(List.of(filters));
    List<String> rows = new ArrayList<>();
    Projection<T> projection = new Projection<>(view.getColumns());
    Consumer<T> addRow = record -> rows.add(Arrays.deepToString(projection.toRow(record).values()));
    plan.getDriverPlan().forEach(addRow);
    TaskScope scope = new TaskScope(TestCheckpoints.ACCESS, 0, bytes -> {}, bytes -> {});
    for (InputSplit split : plan.getTaskSplits()) {
      view.planSplit(
              SerializationUtils.clone(plan.getScan()),
              plan.getQuery(),
              new InlineExecutor(scope),
              SerializationUtils.clone(split))
          .forEach(addRow);
    }
    return new Result(rows, plan.getTaskSplits().size());
  }

  private static View<?> createView(List<String> paths, int threshold, String... options) {
    Map<String, String> all = new HashMap<>(Rows.parseOptions(options));
    all.putIfAbsent("onError", "row");
    all.put("parallelPlanningThreshold", Integer.toString(threshold));
    return ViewType.createView(ReadOptions.parse(paths, all, Defaults.WITHOUT_SPARK));
  }

  /** With this many cores, each part gets a task of its own. */
  private static <T> QueryPlan<?, T> planQuery(View<T> view) {
    Query query = Query.ofColumns(view.getColumns().stream().map(ViewColumn::name).toList());
    return QueryPlan.of(
        view, query, new ThreadExecutor(TestCheckpoints.ACCESS, 256, ProgressListener.NONE));
  }

  private static Path saveModel(String path, double value) throws IOException {
    return new SafetensorsBuilder().withTensor("w", 1, 2, value).save(registry.resolve(path));
  }

  private static void writeText(String path, String text) throws IOException {
    Files.createDirectories(registry.resolve(path).getParent());
    Files.writeString(registry.resolve(path), text);
  }
}
