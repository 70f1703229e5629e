package io.tensorckpt.report;

import io.tensorckpt.audit.AuditResult;
import io.tensorckpt.audit.PairAudit;
import io.tensorckpt.finding.Finding;
import io.tensorckpt.finding.FindingKind;
import io.tensorckpt.finding.Severity;
import io.tensorckpt.scan.DiffStatus;
import io.tensorckpt.scan.TensorDiff;
import io.tensorckpt.scan.TensorDiff.Metrics;
import io.tensorckpt.scan.TensorMetadata;
import io.tensorckpt.util.Formatting;
import io.tensorckpt.util.LabelCounts;
import io.tensorckpt.view.Columns;
import io.tensorckpt.view.DiffView;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Objects;
import java.util.Set;
import java.util.TreeSet;
import java.util.function.ToDoubleFunction;
import java.util.stream.Stream;

/**
 * Accumulates the records of a diff, in any order, into a report of what changed most and what was
 * not compared.
 */
public final class DiffSummary {

  private final boolean isRun;
  private final boolean isSliced;
  private final TableSize tableSize;
  private final CheckpointNames checkpoints = new CheckpointNames();
  private final CheckpointNames bases = new CheckpointNames();

  private final RunHistory run;
  private final LabelCounts statuses = new LabelCounts();
  private final LabelCounts rules = new LabelCounts();
  private final LabelCounts typeChanges = new LabelCounts();
  private final NameMapping nameMapping = new NameMapping();
  private final LabelCounts undecodedReasons = new LabelCounts();
  private final Set<String> caveats = new TreeSet<>();
  private final ModelIndex models = new ModelIndex(checkpoints);
  private final HeatMaps heatMaps = new HeatMaps(models);
  private final AnalysisSummary analysis;
  private final Histograms histograms = new Histograms();
  private final TopK<TensorDiff> errors;
  private final TopK<TensorDiff> nonFinite;
  private final TensorListing<TensorDiff> mostChanged;
  private final TopK<TensorDiff> uncompared;
  private long comparedCount;
  private long withinToleranceCount;
  private long comparedElements;
  private long baseElements;

  /**
   * @param columns the names of the diff view's columns, which show the query's options
   */
  public DiffSummary(List<String> columns, TableSize tableSize) {
    isRun = DiffView.isRun(columns);
    isSliced = columns.contains(Columns.INDEX);
    this.tableSize = tableSize;
    analysis = new AnalysisSummary(tableSize, true, models);
    run = new RunHistory(tableSize);
    errors = TopK.ofTensors(tableSize);
    nonFinite = TopK.ofTensors(tableSize, RunHistory.EARLIEST_FIRST);
    mostChanged =
        new TensorListing<>(
            tableSize,
            Comparator.comparing(TensorDiff::isTrainingState)
                .thenComparing(descendingByMetric(Metrics::relativeL2))
                .thenComparingLong(TensorDiff::getStepNumber)
                .thenComparing(descendingByMetric(Metrics::l2Diff)));
    uncompared =
        TopK.ofTensors(
            tableSize,
            Comparator.comparing((TensorDiff diff) -> diff.getSubject() != null)
                .thenComparing(
                    TopK.descendingBy(diff -> Math.max(diff.getNumel(), diff.getBaseNumel()))));
  }

  private static Comparator<TensorDiff> descendingByMetric(ToDoubleFunction<Metrics> metric) {
    return TopK.descendingBy(
        diff -> diff.metrics() == null ? 0 : replaceNaN(metric.applyAsDouble(diff.metrics())));
  }

  private static double replaceNaN(double value) {
    return Double.isNaN(value) ? 0 : value;
  }

  public void add(TensorDiff diff) {
    DiffStatus status = Objects.requireNonNull(diff.status());
    statuses.add(status.toString());
    checkpoints.add(diff.pair().checkpoint());
    (isRun ? checkpoints : bases).add(diff.pair().baseCheckpoint());
    baseElements += diff.getBaseNumel();
    if (diff.pairedBy() != null && !diff.rule().isEmpty()) {
      rules.add("by " + Formatting.abbreviateMiddle(diff.rule(), 120));
    }
    withinToleranceCount += PairAudit.isWithinTolerance(diff) ? 1 : 0;
    if (isRun) {
      run.add(diff);
    } else {
      nameMapping.add(diff);
    }
    if (diff.error() != null) {
      errors.add(diff);
    } else if (status.isCompared()) {
      addCompared(diff);
    } else {
      uncompared.add(diff);
      if (diff.undecodedReason() != null) {
        undecodedReasons.add(Formatting.maskShapes(diff.undecodedReason()));
      }
    }
  }

  private void addCompared(TensorDiff diff) {
    comparedCount++;
    if (!isRun && !diff.isTrainingState()) {
      PairAudit.describeTypeChange(diff).ifPresent(typeChanges::add);
    }
    comparedElements += Math.min(diff.getNumel(), diff.getBaseNumel());
    if (diff.getNonFiniteCount() > 0) {
      nonFinite.add(diff);
    }
    // Optimizer moments and RNG states change completely at each step, and would hide the weights.
    if (isRun && !diff.isWeight()) {
      return;
    }
    if (diff.status() == DiffStatus.EQUAL) {
      mostChanged.addUnranked(diff);
    } else {
      mostChanged.addRanked(diff);
      if (diff.getNote() != null) {
        caveats.add(diff.getNote());
      }
    }
    Metrics metrics = diff.metrics();
    if (metrics != null && Objects.requireNonNull(diff.getSubject()).isFloating()) {
      heatMaps.add(diff, metrics.l2Diff(), replaceNaN(metrics.baseL2Norm()));
      analysis.add(diff);
      histograms.add(diff, "rel_l2", metrics.relativeL2());
      histograms.add(diff, "max_abs_diff", metrics.maxAbsDiff());
    }
  }

  public Report createReport(AuditResult audit) {
    List<String> verdictLines = new ArrayList<>(Headlines.format(audit.summaries(), tableSize));
    if (isRun) {
      verdictLines.addAll(run.describeFindings(audit.findings(), checkpoints));
    }
    String title =
        isRun
            ? "Steps of " + checkpoints.getTitle()
            : "Diff of " + checkpoints.getTitle() + " against " + bases.getTitle();
    return new Report(
        title,
        audit.outcome(),
        createSummary(verdictLines),
        createSections(audit.findings()),
        audit.summaries(),
        audit.findings());
  }

  private List<Section> createSections(List<Finding> findings) {
    TableColumn<TensorDiff> checkpoint = checkpoints.createColumn(TensorDiff::getSubjectCheckpoint);
    TableColumn<TensorDiff> name = TableColumn.ofName(TensorDiff::getDisplayName);
    TableColumn<TensorDiff> status = TableColumn.ofText("status", TensorDiff::status);
    TableColumn<TensorDiff> explanation =
        TableColumn.ofText("explanation", TensorDiff::explanation);
    String caption =
        "L2 norm of the change over that of the base (rel_l2)"
            + (isRun ? ", all steps together." : ".");
    Stream<Finding> otherFindings =
        findings.stream()
            .filter(it ->
                it.severity() != Severity.NOTE
                    && it.kind() != FindingKind.NONFINITE
                    && it.kind() != FindingKind.UNREADABLE);
    return Section.concatenate(
        List.of(
            errors
                .toErrorTable(TensorDiff::getDisplayName, TensorDiff::error)
                .withNote(FindingTables.findAdvice(findings, FindingKind.UNREADABLE)),
            nonFinite
                .toTable(
                    "NaN or Inf",
                    List.of(
                        checkpoint,
                        name,
                        TableColumn.ofNonFiniteCount(),
                        TableColumn.ofNumber("numel", TensorDiff::getNumel)))
                .withNote(FindingTables.findAdvice(findings, FindingKind.NONFINITE)),
            FindingTables.createTable("Findings", otherFindings, checkpoints, tableSize),
            run.createCharts(),
            run.createTable(findings)),
        analysis.createSections(checkpoints),
        heatMaps.createExpertSections("rel_l2", tableSize),
        List.of(
            heatMaps.createWeightMap("Change by layer and module", caption),
            heatMaps.createTrainingStateMap("Change of the training state", caption),
            mostChanged.createTable(
                "Changed most",
                List.of(
                    checkpoint,
                    models.createBaseColumn(),
                    name,
                    TableColumn.ofToken(),
                    status,
                    explanation,
                    TableColumn.ofNonFiniteCount(),
                    TableColumn.ofNumber("rel_l2", Metrics::relativeL2).within(TensorDiff::metrics),
                    TableColumn.ofNumber("max_abs_diff", Metrics::maxAbsDiff)
                        .within(TensorDiff::metrics),
                    TableColumn.ofNumber("cosine", Metrics::cosine).within(TensorDiff::metrics),
                    TableColumn.ofNumber("changed", DiffSummary::formatChangedCount),
                    TableColumn.ofSingularValues()),
                heatMaps),
            histograms.createCharts("How many changed tensors"),
            nameMapping.createMappingTable(tableSize),
            nameMapping.createTiedTable(tableSize),
            uncompared.toTable(
                "Not compared",
                List.of(
                    TableColumn.ofText(
                        "checkpoint",
                        diff ->
                            diff.getSubject() != null
                                ? checkpoint.formatter().apply(diff)
                                : CheckpointNames.toDisplayPath(diff.getSubjectCheckpoint())),
                    name,
                    TableColumn.ofToken(),
                    status,
                    explanation,
                    TableColumn.ofText("shape", TensorMetadata::shape)
                        .within(TensorDiff::getTensor),
                    TableColumn.ofText("base_shape", TensorMetadata::shape)
                        .within(TensorDiff::getBaseTensor)))));
  }

  private static String formatChangedCount(TensorDiff diff) {
    return Formatting.formatCount(diff.counts() == null ? 0 : diff.counts().changed())
        + " of "
        + Formatting.formatCount(Math.min(diff.getNumel(), diff.getBaseNumel()));
  }

  private List<String> createSummary(List<String> verdictLines) {
    if (statuses.isEmpty()) {
      return List.of("There was nothing to compare.");
    }
    List<String> lines = new ArrayList<>(verdictLines);
    lines.add(createHeadline() + ": " + statuses + (isSliced ? ", counting slices." : "."));
    if (baseElements > 0) {
      boolean isTotalKnown = countStatus(DiffStatus.UNPAIRED) + errors.getCount() == 0;
      lines.add(
          Formatting.format(
              "Compared %s of the base's elements (%s of %s)%s.",
              Formatting.formatPercentage(comparedElements, baseElements),
              Formatting.formatCount(comparedElements),
              Formatting.formatCount(baseElements),
              isTotalKnown ? "" : ", not counting unpaired or unreadable checkpoints"));
    }
    if (!rules.isEmpty()) {
      lines.add("Paired " + rules + ".");
    }
    if (!typeChanges.isEmpty()) {
      lines.add("Tensors that changed their type: " + typeChanges + ".");
    }
    caveats.forEach(caveat -> lines.add("Note: " + caveat + "."));
    if (nonFinite.getCount() > 0) {
      lines.add(
          "NaN or Inf in "
              + Formatting.formatCount(nonFinite.getCount(), isSliced ? "slice" : "tensor")
              + ".");
    }
    if (!undecodedReasons.isEmpty()) {
      lines.add("Not compared: " + FindingTables.describeUndecoded(undecodedReasons));
    }
    if (countStatus(DiffStatus.SLICED) > 0) {
      lines.add(
          "Not compared: "
              + Formatting.formatCount(countStatus(DiffStatus.SLICED), "tensor")
              + " of which a file holds one rank's slice.");
    }
    return List.copyOf(lines);
  }

  private String createHeadline() {
    if (comparedCount == 0) {
      return "No tensor was compared";
    } else if (countStatus(DiffStatus.EQUAL) == statuses.getTotal()) {
      return "Equal";
    }
    return withinToleranceCount == statuses.getTotal() ? "Within the tolerance" : "Different";
  }

  private long countStatus(DiffStatus status) {
    return statuses.getCount(status.toString());
  }
}
