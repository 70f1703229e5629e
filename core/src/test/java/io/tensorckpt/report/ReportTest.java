package io.tensorckpt.report;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.within;

import io.tensorckpt.audit.AuditResult;
import io.tensorckpt.audit.Outcome;
import io.tensorckpt.audit.RunHistories;
import io.tensorckpt.audit.VerifiedFiles;
import io.tensorckpt.finding.Finding;
import io.tensorckpt.finding.FindingKind;
import io.tensorckpt.finding.Severity;
import io.tensorckpt.report.Section.Grid;
import io.tensorckpt.report.Section.HeatMap;
import io.tensorckpt.view.DiffView;
import io.tensorckpt.view.StatsView;
import io.tensorckpt.view.ViewRow;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;

class ReportTest {
  private static final String CHANGE_MAP = "Change by layer and module";
  private static final double INF = Double.POSITIVE_INFINITY;
  private static final List<String> RUN =
      Stream.concat(DiffView.REPORT_COLUMNS.stream(), Stream.of("step")).toList();

  /** A float32 tensor of 100 elements, with more columns as name, value, name, value. */
  private static ViewRow createRow(String name, Object... more) {
    Map<Object, Object> cells = new HashMap<>(Map.of("name", name, "dtype", "float32"));
    cells.putAll(
        Map.of("numel", 100, "base_numel", 100, "nans", 0, "checkpoint", "file:/m/w.safetensors"));
    for (int i = 0; i < more.length; i += 2) {
      cells.put(more[i], more[i + 1]);
    }
    return cells::get;
  }

  private static ViewRow createChangedRow(String name, double change, Object... more) {
    Object[] metrics = {
      "status",
      "changed",
      "changed",
      100,
      "l2_diff",
      change,
      "rel_l2",
      change,
      "l2_norm",
      1.0,
      "base_l2_norm",
      1.0
    };
    return createRow(name, Stream.concat(Stream.of(metrics), Stream.of(more)).toArray());
  }

  private static Report createReport(List<String> columns, List<ViewRow> rows) {
    RowReporter reporter = RowReporter.of(columns, TableSize.of(5, true));
    rows.forEach(reporter::add);
    return reporter.createReport();
  }

  private static HeatMap findHeatMap(Report report, String title) {
    return (HeatMap)
        report.sections().stream().filter(it -> it.title().equals(title)).findFirst().orElseThrow();
  }

  @Test
  void namesStayTextOnATerminalAndInAPage() {
    String name = "<script>\"&.0.\033[2J\u202e\n<img src=x>";
    Report report =
        createReport(
            DiffView.REPORT_COLUMNS, List.of(createChangedRow(name, 1, "checkpoint", name)));
    assertThat(report.text()).contains("\\u001b[2J\\u202e\\u000a").doesNotContain("\033", "\u202e");
    assertThat(report.page())
        .contains("&lt;script&gt;&quot;&amp;")
        .containsOnlyOnce("<script")
        .doesNotContain("<img");
    assertThat(report.html()).doesNotContain("<script");
  }

  @Test
  void constantAndZeroTensorsAreOnlyNotes() {
    Report report =
        createReport(
            StatsView.REPORT_COLUMNS,
            List.of(
                createRow("zero", "zeros", 100, "min", 0.0, "max", 0.0),
                createRow("ones", "min", 1.0, "max", 1.0),
                createRow("scalar", "numel", 1, "min", 1.0, "max", 1.0),
                createRow("fits", "min", 0.0, "max", 65519.0),
                createRow("large", "min", -65520.0, "max", 1.0),
                createRow("counter", "dtype", "int64", "min", 0.0, "max", 1e9)));
    assertThat(report.outcome()).isEqualTo(Outcome.PASSED);
    assertThat(report.summary()).contains("Notes: 1 all zero, 1 constant, 1 overflows float16.");
  }

  @Test
  void equalNonFiniteTensorsFailTheDiff() {
    List<ViewRow> rows = List.of(createChangedRow("w", 0, "status", "equal", "nonfinite", 100));
    assertThat(createReport(DiffView.REPORT_COLUMNS, rows).outcome()).isEqualTo(Outcome.FAILED);
  }

  @Test
  void aHeatMapCellIsTheRatioOfJointNorms() {
    List<ViewRow> rows =
        List.of(createChangedRow("h.2.experts.0.w", 3), createChangedRow("h.2.experts.1.w", 4));
    Grid grid =
        findHeatMap(createReport(DiffView.REPORT_COLUMNS, rows), CHANGE_MAP)
            .panels()
            .get(0)
            .grids()
            .get(0);
    assertThat(grid.rowLabels()).containsExactly("experts.*.w");
    assertThat(grid.columnLabels()).containsExactly("2");
    assertThat(grid.cells()[0][0].getRowIndices()).containsExactly(0, 1);
    assertThat(grid.cells()[0][0].getValue()).isCloseTo(5 / Math.sqrt(2), within(1e-12));
  }

  @Test
  void modelsAndTrainingStateGetSeparatePanels() {
    Report report =
        createReport(
            DiffView.REPORT_COLUMNS,
            List.of(
                createChangedRow("h.0.w", 1, "checkpoint", "file:/m/a"),
                createChangedRow("h.0.w", 2, "checkpoint", "file:/m/b"),
                createChangedRow(
                    "h.0.w.exp_avg", 30, "checkpoint", "file:/m/b", "role", "training_state")));
    assertThat(listPanelValues(report, CHANGE_MAP)).containsExactly("a [1.0]", "b [2.0]");
    assertThat(listPanelValues(report, "Change of the training state")).containsExactly("b [30.0]");
    assertThat(report.text()).containsPattern("changed\n +b +h.0.w ");
  }

  @Test
  void seriesInOneDirectoryGetSeparatePanelsAndLines() {
    List<ViewRow> rows = new ArrayList<>();
    for (int seed = 1; seed <= 2; seed++) {
      for (int step : new int[] {20, 30}) {
        String path = "file:/m/seed" + seed + "_step" + step + ".pt";
        rows.add(
            createChangedRow(
                "w",
                seed,
                "checkpoint",
                path,
                "step_folder",
                path,
                "run",
                "file:/m",
                "step",
                step));
      }
    }
    Report report = createReport(RUN, rows);
    assertThat(listPanelValues(report, CHANGE_MAP))
        .containsExactly("seed1_step*.pt [1.0]", "seed2_step*.pt [2.0]");
    assertThat(report.text()).contains("20 of seed1_step*.pt", "30 of seed2_step*.pt");
  }

  @Test
  void oneCheckpointAgainstTwoBasesGetsTwoPanels() {
    Report report =
        createReport(
            DiffView.REPORT_COLUMNS,
            List.of(
                createChangedRow("w", 1, "base_checkpoint", "file:/a"),
                createChangedRow("w", 2, "base_checkpoint", "file:/b")));
    assertThat(listPanelValues(report, CHANGE_MAP))
        .containsExactly("w.safetensors against /a [1.0]", "w.safetensors against /b [2.0]");
  }

  @Test
  void panelLimitKeepsModelsWithNonFiniteValuesInAnyRowOrder() {
    List<ViewRow> rows = new ArrayList<>();
    for (int i = 0; i < 300; i++) {
      rows.add(
          createChangedRow("w", 1, "checkpoint", "file:/m/" + i, "nonfinite", i == 150 ? 1 : 0));
    }
    Collections.shuffle(rows, new Random(0));
    HeatMap map = findHeatMap(createReport(DiffView.REPORT_COLUMNS, rows), CHANGE_MAP);
    assertThat(map.panels())
        .extracting(Section.Panel::name)
        .startsWith("150", "0", "1")
        .endsWith("22");
    assertThat(map.caption()).contains("Only 24 of 300 models");
  }

  private static List<String> listPanelValues(Report report, String title) {
    return findHeatMap(report, title).panels().stream()
        .map(it -> it.name() + " " + it.streamCells().map(HeatCell::getValue).toList())
        .toList();
  }

  @Test
  void changeFromZeroIsNotDrawnAsNonFinite() {
    Report report =
        createReport(
            DiffView.REPORT_COLUMNS,
            List.of(createChangedRow("bias", 1, "base_l2_norm", 0.0, "rel_l2", INF)));
    assertThat(report.html())
        .contains("title=\"changed from all zeros\"")
        .doesNotContain("NaN or Inf");
  }

  @Test
  void unchangedTensorsAreListedOnlyInAPage() {
    Report report =
        createReport(
            DiffView.REPORT_COLUMNS,
            List.of(createChangedRow("same", 0, "status", "equal", "changed", 0)));
    assertThat(report.page()).contains("data-rows=\"0\"", ">0 of 100<");
    assertThat(report.text()).doesNotContain("rel_l2");
  }

  @Test
  void checkpointsWithoutACommonDirectoryKeepTheirPaths() {
    Report report =
        createReport(
            StatsView.REPORT_COLUMNS,
            List.of(
                createRow("w", "checkpoint", "file:/a/m.pt", "nans", 1),
                createRow("w", "checkpoint", "file:/b/m.pt", "nans", 1)));
    assertThat(report.title()).isEqualTo("Audit of 2 checkpoints");
    assertThat(report.text()).contains("\n  /a/m.pt ", "\n  /b/m.pt ");
  }

  @Test
  void auditListsEveryErrorWithItsAdvice() {
    List<Finding> findings =
        Arrays.stream(FindingKind.values())
            .filter(kind -> kind.getSeverity() == Severity.ERROR)
            .map(kind -> new Finding("file:/m/w", null, null, kind, "detail of " + kind))
            .toList();
    AuditSummary summary = new AuditSummary(StatsView.REPORT_COLUMNS, TableSize.of(100, true));
    summary.add(StatsView.parseRow(createRow("w", "nans", 1)));
    Report report =
        summary.createReport(
            new AuditResult(
                Outcome.FAILED,
                List.of(),
                findings,
                List.of(),
                RunHistories.EMPTY,
                new VerifiedFiles()));
    for (Finding finding : findings) {
      String subject = finding.kind() == FindingKind.NONFINITE ? "NaN or Inf" : finding.detail();
      assertThat(report.page()).contains(subject, Markup.escape(finding.kind().getRemediation()));
      assertThat(report.text()).contains(subject, finding.kind().getRemediation());
    }
  }

  @Test
  void notebookShowsTopRowsAndPageHoldsAll() {
    List<ViewRow> rows =
        IntStream.range(0, 50_000)
            .mapToObj(
                i -> createChangedRow("h." + i + ".m" + i % 70, i == 31_415 ? 9 : 1.0 / (i + 1)))
            .toList();
    Report report = createReport(DiffView.REPORT_COLUMNS, rows);
    assertThat(report.page()).contains("h.49999.m19\t");
    assertThat(report.html()).hasSizeLessThan(800_000).contains("512 to a column", "No room for");
    assertThat(report.text())
        .containsPattern("changed\n +h.31415.m55 ")
        .contains("and 49,995 more");
  }

  @Test
  void aRunsFirstBadStepDoesNotDependOnRowOrder() {
    List<ViewRow> rows =
        new ArrayList<>(
            List.of(
                createChangedRow("mask", 0, "step", 9, "nonfinite", 5),
                createChangedRow(
                    "early", 99, "step", 10, "l2_norm", 100.0, "checkpoint", "file:/m/10.pt"),
                createChangedRow(
                    "state.0", INF, "step", 11, "nonfinite", 100, "role", "training_state"),
                createChangedRow("culprit", INF, "step", 11, "nonfinite", 1),
                createChangedRow("victim", INF, "step", 100, "nonfinite", 100)));
    for (int seed = 0; seed < 5; seed++) {
      Collections.shuffle(rows, new Random(seed));
      assertThat(createReport(RUN, rows).text())
          .contains(
              "First bad step: 11, where culprit",
              "Earlier suspect step: 10, where early",
              "Bad from before step: 9, where mask");
    }
  }

  @Test
  void rejectsRowsOfOtherViews() {
    assertThatThrownBy(() -> RowReporter.of(List.of("name", "rel_l2"), TableSize.of(5, true)))
        .hasMessageContaining("status");
  }
}
