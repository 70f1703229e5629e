package io.tensorckpt.report;

import io.tensorckpt.audit.AuditResult;
import io.tensorckpt.checkpoint.FileScanResult;
import io.tensorckpt.checkpoint.NaturalOrder;
import io.tensorckpt.finding.Finding;
import io.tensorckpt.finding.FindingKind;
import io.tensorckpt.finding.Severity;
import io.tensorckpt.report.Section.Series;
import io.tensorckpt.scan.TensorMetadata;
import io.tensorckpt.scan.TensorStats;
import io.tensorckpt.scan.TensorStats.Counts;
import io.tensorckpt.scan.TensorStats.Distribution;
import io.tensorckpt.scan.TensorStats.Values;
import io.tensorckpt.util.Formatting;
import io.tensorckpt.util.LabelCounts;
import io.tensorckpt.view.Columns;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.TreeMap;
import java.util.stream.IntStream;
import java.util.stream.Stream;

/** Accumulates the records of a stats scan, in any order, into the report of an audit. */
public final class AuditSummary {
  private static final int MAX_HISTOGRAMS = 12;
  private static final int MAX_NORM_BARS = 1000;

  /** The errors that have tables of their own. */
  private static final Set<FindingKind> TABULATED_KINDS =
      Set.of(FindingKind.UNREADABLE, FindingKind.MISSING_WEIGHTS, FindingKind.NONFINITE);

  /** Each damaged file must be repaired, so this table is long. */
  private static final int MIN_LISTED_ERRORS = 1000;

  private final String unit;
  private final TableSize tableSize;
  private final CheckpointNames checkpoints = new CheckpointNames();
  private final LabelCounts dtypes = new LabelCounts();
  private final LabelCounts undecodedReasons = new LabelCounts();
  private final ModelIndex models = new ModelIndex(checkpoints);
  private final HeatMaps heatMaps = new HeatMaps(models);
  private final AnalysisSummary analysis;
  private final Histograms histograms = new Histograms();
  private final Map<String, Double> normsByCheckpoint = new TreeMap<>(NaturalOrder::compare);

  private final TopK<TensorStats> nonFinite;
  private final TensorListing<TensorStats> largest;
  private long errorCount;
  private long missingWeightCount;
  private long decodedCount;
  private long elementCount;
  private long byteCount;

  /**
   * @param columns the names of the stats view's columns, which show the query's options
   */
  public AuditSummary(List<String> columns, TableSize tableSize) {

    unit = columns.contains(Columns.INDEX) ? "slice" : "tensor";
    this.tableSize = tableSize;
    analysis = new AnalysisSummary(tableSize, false, models);
    nonFinite = TopK.ofTensors(tableSize, TopK.descendingBy(TensorStats::getNonFiniteCount));
    largest =
        new TensorListing<>(
            tableSize,
            Comparator.comparing((TensorStats stats) -> !stats.isWeight())
                .thenComparing(
                    TopK.descendingBy(stats ->
                        Objects.requireNonNull(stats.getDistribution()).getMaxMagnitude())));
  }

  public void add(TensorStats stats) {
    checkpoints.add(stats.checkpoint());
    if (stats.error() != null) {
      errorCount++;
      return;
    }
    if (stats.findMissingWeights() != null) {
      missingWeightCount++;
    }
    TensorMetadata tensor = stats.tensor();
    if (tensor == null) {
      return;
    }
    elementCount += tensor.numel();
    byteCount += tensor.byteCount();
    dtypes.add(tensor.dtype().toString());
    decodedCount += stats.isDequantized() ? 1 : 0;
    if (stats.undecodedReason() != null) {
      undecodedReasons.add(Formatting.maskShapes(stats.undecodedReason()));
    }
    if (stats.getNonFiniteCount() > 0) {
      nonFinite.add(stats);
    }
    if (stats.getDistribution() != null) {
      largest.addRanked(stats);
    } else if (stats.getNonFiniteCount() > 0) {
      largest.addUnranked(stats);
    }
    if (tensor.isFloating() && (stats.getDistribution() != null || stats.getNonFiniteCount() > 0)) {
      addToCharts(stats, tensor);
    }
  }

  private void addToCharts(TensorStats stats, TensorMetadata tensor) {
    Distribution values = stats.getDistribution();
    double norm =
        values == null || stats.getNonFiniteCount() > 0
            ? Double.POSITIVE_INFINITY
            : values.l2Norm();
    heatMaps.add(stats, norm, Math.sqrt((double) tensor.numel()));
    analysis.add(stats);
    if (values != null) {
      histograms.add(stats, "largest magnitude", values.getMaxMagnitude());
      histograms.add(stats, "standard deviation", values.std());
    }
    if (!tensor.isTrainingState()) {
      normsByCheckpoint.merge(stats.checkpoint(), norm, Math::hypot);
    }
  }

  public Report createReport(AuditResult audit) {
    TableColumn<TensorStats> checkpoint = checkpoints.createColumn(TensorStats::checkpoint);
    TableColumn<TensorStats> name = TableColumn.ofName(TensorStats::getDisplayName);
    TableColumn<Finding> findingName = TableColumn.ofName(Finding::getNameOrEmpty);
    TableColumn<TensorStats> dtype =
        TableColumn.ofText("dtype", TensorMetadata::dtype).within(TensorStats::tensor);
    TableColumn<TensorStats> shape =
        TableColumn.ofText("shape", TensorMetadata::shape).within(TensorStats::tensor);
    return new Report(
        "Audit of " + checkpoints.getTitle(),
        audit.outcome(),
        createSummary(audit),
        Section.concatenate(
            List.of(
                FindingTables.createTableOfKind(
                    "Could not be read",
                    audit.findings(),
                    FindingKind.UNREADABLE,
                    List.of(findingName, TableColumn.ofMessage("error", Finding::detail)),
                    tableSize.withMinimum(MIN_LISTED_ERRORS)),
                FindingTables.createTableOfKind(
                    "Weights that are not there",
                    audit.findings(),
                    FindingKind.MISSING_WEIGHTS,
                    List.of(
                        checkpoints.createColumn(Finding::checkpoint),
                        findingName,
                        TableColumn.ofMessage("problem", Finding::detail)),
                    tableSize),
                nonFinite
                    .toTable(
                        "NaN or Inf",
                        List.of(
                            checkpoint,
                            name,
                            TableColumn.ofToken(),
                            dtype,
                            shape,
                            TableColumn.ofNumber("nans", Counts::nans)
                                .within(TensorStats::getCounts),
                            TableColumn.ofNumber("infs", Counts::infs)
                                .within(TensorStats::getCounts),
                            TableColumn.ofNumber("numel", TensorMetadata::numel)
                                .within(TensorStats::tensor)))
                    .withNote(FindingTables.findAdvice(audit.findings(), FindingKind.NONFINITE)),
                FindingTables.createTable(
                    "Errors",
                    FindingTables.filterBySeverity(audit.findings(), Severity.ERROR)
                        .filter(it -> !TABULATED_KINDS.contains(it.kind())),
                    checkpoints,
                    tableSize),
                FindingTables.createTable(
                    "Warnings",
                    FindingTables.filterBySeverity(audit.findings(), Severity.WARNING),
                    checkpoints,
                    tableSize)),
            analysis.createSections(checkpoints),
            heatMaps.createExpertSections("root mean square", tableSize),
            List.of(
                heatMaps.createWeightMap(
                    "Size of the weights by layer and module", "Root mean square of the values."),
                heatMaps.createTrainingStateMap(
                    "Size of the training state", "Root mean square of the values."),
                FindingTables.createTable(
                    "Notes", selectNotes(audit).stream(), checkpoints, tableSize),
                largest.createTable(
                    "Largest magnitudes",
                    Stream.concat(
                            Stream.of(
                                checkpoint, name, TableColumn.<TensorStats>ofToken(), dtype, shape),
                            listValueColumns().stream())
                        .toList(),
                    heatMaps),
                histograms.createCharts("How many tensors"),
                new Section.BarCharts(
                    "Values of the tensors with the largest magnitudes",
                    largest.listRanked().stream()
                        .limit(MAX_HISTOGRAMS)
                        .map(this::toHistogram)
                        .toList()),
                createNormBars(),
                createUnsupportedTable(audit.skippedFiles()))),
        audit.summaries(),
        audit.findings());
  }

  private static List<TableColumn<TensorStats>> listValueColumns() {
    return List.of(
        TableColumn.ofNonFiniteCount(),
        TableColumn.ofNumber("min", Distribution::min).within(TensorStats::getDistribution),
        TableColumn.ofNumber("max", Distribution::max).within(TensorStats::getDistribution),
        TableColumn.ofNumber("mean", Distribution::mean).within(TensorStats::getDistribution),
        TableColumn.ofNumber("std", Distribution::std).within(TensorStats::getDistribution),
        TableColumn.ofText("quantiles", Values::quantiles).within(TensorStats::values),
        TableColumn.ofSingularValues(),
        TableColumn.ofText("histogram", stats -> Formatting.formatSparkline(getBinCounts(stats))),
        TableColumn.ofText("sha256", Values::sha256).within(TensorStats::values));
  }

  private Section.Table createUnsupportedTable(List<FileScanResult> files) {
    TopK<FileScanResult> sorted =
        new TopK<>(tableSize, Comparator.comparing(it -> it.file().path()));
    files.forEach(sorted::add);
    return sorted.toTable(
        "Not audited: unsupported formats, archives and copies",
        List.of(
            TableColumn.ofText("file", it -> CheckpointNames.toDisplayPath(it.file().path())),
            TableColumn.ofText("format", FileScanResult::format),
            TableColumn.ofNumber("size", it -> it.file().length())));
  }

  /** Leaves out the weights that were not audited, which have summary lines of their own. */
  private static List<Finding> selectNotes(AuditResult audit) {
    return FindingTables.filterBySeverity(audit.findings(), Severity.NOTE)
        .filter(
            it -> it.kind() != FindingKind.NOT_AUDITED && it.kind() != FindingKind.UNCHECKED_COPY)
        .sorted(Comparator.comparing(Finding::kind))
        .toList();
  }

  private List<String> createSummary(AuditResult audit) {
    List<String> lines = new ArrayList<>(Headlines.format(audit.summaries(), tableSize));
    if (audit.summaries().size() > 1) {
      audit.verifiedFiles().describe().ifPresent(lines::add);
    }
    if (nonFinite.getCount() > 0) {
      lines.add("NaN or Inf in " + Formatting.formatCount(nonFinite.getCount(), unit) + ".");
    }
    if (errorCount > 0) {
      lines.add(Formatting.formatCount(errorCount, "error") + ": not everything could be read.");
    }
    if (missingWeightCount > 0) {
      lines.add(
          Formatting.formatCount(missingWeightCount, "problem") + ": weights are empty or zeroed.");
    }
    if (dtypes.isEmpty() && errorCount == 0) {
      lines.add("No tensor was found.");
    }
    FindingTables.countKinds("Warnings", audit.findings(), Severity.WARNING).ifPresent(lines::add);
    if (!dtypes.isEmpty()) {
      lines.add(
          Formatting.format(
              "%s (%s), %s, %s, in %s.",
              Formatting.formatCount(dtypes.getTotal(), unit),
              dtypes,
              Formatting.formatCount(elementCount, "element"),
              Formatting.formatBytes(byteCount),
              Formatting.formatCount(checkpoints.getCount(), "checkpoint")));
    }
    analysis.describeQuantizationError().ifPresent(lines::add);
    if (decodedCount > 0) {
      lines.add(
          "Decoded " + Formatting.formatCount(decodedCount, "quantized weight") + " to float32.");
    }
    if (!undecodedReasons.isEmpty()) {
      lines.add("Audited as stored: " + FindingTables.describeUndecoded(undecodedReasons));
    }
    FindingTables.countKinds("Notes", selectNotes(audit), Severity.NOTE).ifPresent(lines::add);
    if (!audit.skippedFiles().isEmpty()) {
      lines.add(
          "Not audited: "
              + Formatting.formatCount(audit.skippedFiles().size(), "file")
              + " of unsupported, archived or unrecognized content, or of copies in another format.");
    }
    return lines;
  }

  /** A record does not hold the histogram's range, so the bins are only numbered. */
  private Series toHistogram(TensorStats stats) {
    double[] counts = getBinCounts(stats);
    return new Series(
        checkpoints.getTensorLabel(stats),
        IntStream.rangeClosed(1, counts.length).mapToObj(bin -> "bin " + bin).toList(),
        counts);
  }

  private static double[] getBinCounts(TensorStats stats) {
    long[] counts = stats.values() == null ? null : stats.values().histogram();
    return counts == null ? new double[0] : Arrays.stream(counts).asDoubleStream().toArray();
  }

  /** Draws bars, because an audit does not know whether its checkpoints form a sequence. */
  private Section createNormBars() {
    int count = normsByCheckpoint.size();
    return new Section.BarList(
        "Weights by checkpoint",
        new Series(
            "L2 norm of all weights"
                + (count > MAX_NORM_BARS
                    ? Formatting.format(
                        ", for the first %,d of %,d checkpoints.", MAX_NORM_BARS, count)
                    : "."),
            normsByCheckpoint.keySet().stream()
                .limit(MAX_NORM_BARS)
                .map(checkpoints::getLabel)
                .toList(),
            normsByCheckpoint.values().stream()
                .limit(MAX_NORM_BARS)
                .mapToDouble(Double::doubleValue)
                .toArray()));
  }
}
