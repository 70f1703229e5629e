package io.tensorckpt.report;

import io.tensorckpt.checkpoint.NaturalOrder;
import io.tensorckpt.checkpoint.pair.Step;
import io.tensorckpt.finding.Finding;
import io.tensorckpt.finding.FindingKind;
import io.tensorckpt.finding.Severity;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.report.Section.Heading;
import io.tensorckpt.scan.StepInfo;
import io.tensorckpt.scan.TensorDiff;
import io.tensorckpt.util.Formatting;
import io.tensorckpt.util.NormRatio;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Comparator;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.NavigableMap;
import java.util.Objects;
import java.util.Set;
import java.util.TreeMap;
import java.util.function.ToDoubleFunction;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** Accumulates a run's diff by step, and describes where the run first went wrong. */
final class RunHistory {
  private static final TableSize FIRST_ONLY = new TableSize(1, 1);
  private static final int MIN_SHOWN_STEPS = 30;
  private static final Set<FindingKind> TRAINING_FAULTS =
      Set.of(
          FindingKind.JUMP,
          FindingKind.DIVERGED_LOSS,
          FindingKind.ZEROED,
          FindingKind.REINITIALIZED,
          FindingKind.TENSORS_REMOVED,
          FindingKind.NEVER_UPDATED);

  static final Comparator<TensorDiff> EARLIEST_FIRST =
      Comparator.comparingLong(TensorDiff::getStepNumber)
          .thenComparing(TensorDiff::isTrainingState)
          .thenComparing(TopK.descendingBy(TensorDiff::getNonFiniteCount));

  private final int shownStepCount;
  private final NavigableMap<StepKey, StepTotals> steps =
      new TreeMap<>(
          Comparator.comparing(StepKey::run, NaturalOrder::compare)
              .thenComparingLong(StepKey::number));
  private final Set<String> runs = new HashSet<>();
  private final Map<String, String> runsByStepPath = new HashMap<>();
  private final CheckpointNames runNames = new CheckpointNames();

  /** The first tensor that became NaN or Inf. */
  private final TopK<TensorDiff> diverged = TopK.ofTensors(FIRST_ONLY, EARLIEST_FIRST);

  /** The first tensor whose base already held NaN or Inf. Findings do not distinguish the two. */
  private final TopK<TensorDiff> alreadyNonFinite = TopK.ofTensors(FIRST_ONLY, EARLIEST_FIRST);

  private record StepKey(String run, long number) {}

  private static final class StepTotals {
    final NormRatio relativeChange = new NormRatio();
    double weightNorm = Double.NaN;
    long comparedCount;
    long changedCount;
    long stateCount;
    long nonFiniteCount;
    long errorCount;
    double loss = Double.NaN;
    double gradientNorm = Double.NaN;

    /** Norms exclude NaN and Inf, so without this flag such a step would look healthy. */
    boolean hasNonFiniteWeight;

    /** Returns NaN if no weight was compared, and Inf if one is not finite. */
    double toDisplayValue(double value) {
      return Double.isNaN(weightNorm)
          ? Double.NaN
          : hasNonFiniteWeight ? Double.POSITIVE_INFINITY : value;
    }
  }

  RunHistory(TableSize tableSize) {
    shownStepCount = Math.max(tableSize.shownCount(), MIN_SHOWN_STEPS);
  }

  void add(TensorDiff diff) {
    StepInfo step = diff.pair().step();
    if (step == null) {
      return;
    }
    String run =
        runsByStepPath.computeIfAbsent(step.path(), key -> formatRun(step.run(), step.path()));
    runs.add(run);
    runNames.add(run);
    StepTotals totals =
        steps.computeIfAbsent(new StepKey(run, step.number()), key -> new StepTotals());
    totals.loss = toChartValue(step.log().loss());
    totals.gradientNorm = toChartValue(step.log().gradientNorm());
    totals.errorCount += diff.error() != null ? 1 : 0;
    TensorDiff.Metrics metrics = diff.metrics();
    if (metrics == null) {
      return;
    }
    if (diff.isTrainingState()) {
      totals.stateCount++;
    } else {
      totals.comparedCount++;
      totals.changedCount += diff.counts() != null && diff.counts().changed() > 0 ? 1 : 0;
    }
    if (metrics.nonFiniteCount() > 0) {
      totals.nonFiniteCount++;
      (Double.isInfinite(metrics.l2Diff()) ? diverged : alreadyNonFinite).add(diff);
    }
    if (diff.isWeight()) {
      totals.hasNonFiniteWeight |= metrics.nonFiniteCount() > 0;
      totals.weightNorm =
          Double.isNaN(totals.weightNorm)
              ? metrics.l2Norm()
              : Math.hypot(totals.weightNorm, metrics.l2Norm());
      totals.relativeChange.add(metrics.l2Diff(), metrics.baseL2Norm());
    }
  }

  /**
   * Returns {@code directory}, or a path such as {@code directory/seed1_step*} if the step's name
   * numbers its series.
   */
  private static String formatRun(String directory, String stepPath) {
    String series = Step.maskName(PathUtils.getFileName(stepPath));
    return series.chars().anyMatch(Character::isDigit)
        ? PathUtils.resolve(directory, series)
        : directory;
  }

  /** A chart draws NaN as a gap and Inf as a failure, so a logged NaN becomes Inf. */
  private static double toChartValue(@Nullable Double logged) {
    return logged == null ? Double.NaN : logged.isNaN() ? Double.POSITIVE_INFINITY : logged;
  }

  List<String> describeFindings(List<Finding> findings, CheckpointNames checkpoints) {
    List<String> lines = new ArrayList<>();
    List<Finding> errors = FindingTables.filterBySeverity(findings, Severity.ERROR).toList();
    long divergedStep = diverged.findFirst().map(TensorDiff::getStepNumber).orElse(Long.MAX_VALUE);
    diverged
        .findFirst()
        .ifPresent(diff ->
            lines.add(
                "First bad step: " + describeLocation(diff, checkpoints) + " turned NaN or Inf."));
    errors.stream()
        .filter(it ->
            TRAINING_FAULTS.contains(it.kind()) && it.step() != null && it.step() < divergedStep)
        .findFirst()
        .ifPresent(it ->
            lines.add(
                (lines.isEmpty() ? "First bad step: " : "Earlier suspect step: ")
                    + it.step()
                    + (runs.size() > 1 ? " in " + checkpoints.getLabel(it.checkpoint()) : "")
                    + ", where "
                    + Formatting.abbreviateMiddle(it.detail(), 400)
                    + "."));
    alreadyNonFinite
        .findFirst()
        .filter(diff -> diff.getStepNumber() <= divergedStep)
        .ifPresent(diff ->
            lines.add(
                "Bad from before step: "
                    + describeLocation(diff, checkpoints)
                    + " already held NaN or Inf."));
    errors.stream()
        .filter(it -> it.kind() == FindingKind.INCOMPLETE_STEP)
        .findFirst()
        .ifPresent(it -> lines.add("At step " + it.step() + ", " + it.detail() + "."));
    steps.entrySet().stream()
        .filter(step -> step.getValue().errorCount > 0)
        .findFirst()
        .ifPresent(step ->
            lines.add(
                "First step that could not be compared in full: "
                    + formatStep(step.getKey())
                    + "."));
    if (lines.isEmpty() && !errors.isEmpty()) {
      Finding first = errors.get(0);
      lines.add(
          "Error in "
              + (checkpoints.getLabel(first.checkpoint()) + " " + first.getNameOrEmpty()).strip()
              + ": "
              + first.detail()
              + ".");
    } else if (lines.isEmpty()) {
      lines.add(
          steps.values().stream().allMatch(totals -> totals.comparedCount + totals.stateCount == 0)
              ? "No NaN or Inf was found. There are not yet two steps to compare."
              : "No compared tensor turned NaN or Inf, and no weight jumped in norm or changed far outside the run's history.");
    }
    FindingTables.countKinds("Warnings", findings, Severity.WARNING).ifPresent(lines::add);
    return lines;
  }

  private static String describeLocation(TensorDiff diff, CheckpointNames checkpoints) {
    return diff.getStepNumber()
        + ", where "
        + TableColumn.shortenName(diff.getDisplayName())
        + " in "
        + checkpoints.getLabel(diff.getSubjectCheckpoint());
  }

  /** Shows the steps around the first error, or else the last steps. */
  Section.Table createTable(List<Finding> findings) {
    int firstBadIndex =
        FindingTables.filterBySeverity(findings, Severity.ERROR)
            .filter(finding -> finding.step() != null)
            .flatMap(finding ->
                Stream.concat(
                        Stream.of(finding.checkpoint()),
                        PathUtils.listAncestors(finding.checkpoint()))
                    .map(path -> formatRun(PathUtils.getParent(path), path))
                    .filter(runs::contains)
                    .limit(1)
                    .map(run -> new StepKey(run, Objects.requireNonNull(finding.step()))))
            .findFirst()
            .map(key -> steps.headMap(key).size())
            .orElse(steps.size());
    int firstShown =
        Math.max(0, Math.min(firstBadIndex - shownStepCount / 2, steps.size() - shownStepCount));
    boolean hasLog = steps.values().stream().anyMatch(totals -> !Double.isNaN(totals.loss));
    List<String> headings =
        List.of(
            "step",
            "weights",
            "changed",
            "state tensors",
            "NaN or Inf",
            "errors",
            "weight norm",
            "rel_l2",
            "loss",
            "grad_norm");
    int columnCount = hasLog ? headings.size() : headings.size() - 2;
    List<List<String>> rows = new ArrayList<>();
    steps.forEach(
        (key, totals) -> rows.add(formatCells(formatStep(key), totals).subList(0, columnCount)));
    Collections.rotate(rows, -firstShown);
    return Section.Table.of(
        "Steps",
        headings.stream().limit(columnCount).map(name -> new Heading(name, true)).toList(),
        rows,
        shownStepCount,
        rows.size());
  }

  private String formatStep(StepKey key) {
    return key.number + (runs.size() > 1 ? " of " + runNames.getLabel(key.run) : "");
  }

  private static List<String> formatCells(String step, StepTotals totals) {
    return List.of(
        step,
        Formatting.formatCount(totals.comparedCount),
        Formatting.formatCount(totals.changedCount),
        Formatting.formatCount(totals.stateCount),
        Formatting.formatCount(totals.nonFiniteCount),
        Formatting.formatCount(totals.errorCount),
        formatCell(totals.toDisplayValue(totals.weightNorm)),
        formatCell(totals.toDisplayValue(totals.relativeChange.getValue())),
        formatCell(totals.loss),
        formatCell(totals.gradientNorm));
  }

  private static String formatCell(double value) {
    return Double.isNaN(value)
        ? ""
        : Double.isInfinite(value) ? "not finite" : Formatting.formatNumber(value);
  }

  /**
   * Draws a line for each run. Runs with NaN or Inf come first, so that the limit does not omit
   * them.
   */
  Section createCharts() {
    List<String> drawnRuns =
        steps.entrySet().stream()
            .sorted(Comparator.comparing(step -> step.getValue().nonFiniteCount == 0))
            .map(step -> step.getKey().run)
            .distinct()
            .limit(LineChartDrawing.MAX_LINES)
            .toList();
    return new Section.LineCharts(
        "Along the run",
        "A point for each step that was compared with an earlier one."
            + (drawnRuns.size() < runs.size()
                ? Formatting.format(
                    " Only %,d of %,d runs are drawn.", drawnRuns.size(), runs.size())
                : ""),
        "step",
        false,
        List.of(
            createChart(
                "L2 norm of the weights",
                drawnRuns,
                totals -> totals.toDisplayValue(totals.weightNorm)),
            createChart(
                "relative change from the step before",
                drawnRuns,
                totals -> totals.toDisplayValue(totals.relativeChange.getValue())),
            createChart("loss", drawnRuns, totals -> totals.loss),
            createChart("gradient norm", drawnRuns, totals -> totals.gradientNorm)));
  }

  private Section.LineChart createChart(
      String name, List<String> drawnRuns, ToDoubleFunction<StepTotals> getter) {
    List<Section.Line> lines = new ArrayList<>();
    for (String run : drawnRuns) {
      Map<StepKey, StepTotals> runSteps =
          steps.subMap(
              new StepKey(run, Long.MIN_VALUE), true, new StepKey(run, Long.MAX_VALUE), true);
      lines.add(
          new Section.Line(
              runNames.getLabel(run),
              runSteps.keySet().stream().mapToDouble(key -> (double) key.number).toArray(),
              runSteps.values().stream().mapToDouble(getter).toArray()));
    }
    return new Section.LineChart(name, lines);
  }
}
