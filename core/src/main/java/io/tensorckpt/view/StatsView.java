package io.tensorckpt.view;

import io.tensorckpt.aggregate.StatsRequest;
import io.tensorckpt.analysis.Spectrum;
import io.tensorckpt.audit.InScanChecks;
import io.tensorckpt.finding.Finding;
import io.tensorckpt.finding.FindingKind;
import io.tensorckpt.option.Option;
import io.tensorckpt.option.ReadOptions;
import io.tensorckpt.scan.Scan;
import io.tensorckpt.scan.StatsScan;
import io.tensorckpt.scan.TensorMetadata;
import io.tensorckpt.scan.TensorStats;
import io.tensorckpt.scan.TensorStats.Counts;
import io.tensorckpt.scan.TensorStats.Distribution;
import io.tensorckpt.scan.TensorStats.Values;
import io.tensorckpt.transform.quant.Dequantize;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Set;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;

/** The {@code stats} view. */
public final class StatsView extends View<TensorStats> {
  private static final long serialVersionUID = 1;

  static final String SKETCH = "sketch";
  private static final String NANS = "nans";
  private static final String INFS = "infs";
  private static final String ZEROS = "zeros";
  private static final String MIN = "min";
  private static final String MAX = "max";
  private static final String MEAN = "mean";
  private static final String STD = "std";
  private static final String SHA256 = "sha256";
  private static final String QUANTILES = "quantiles";
  private static final String HISTOGRAM = "histogram";
  private static final String QUANTIZATION_ERROR = "quantization_error";
  private static final String PROBLEM = "problem";
  private static final String ODDITIES = "oddities";
  private static final String DECODED_NOTE = "decoded";

  /** The columns that {@link #parseRow} cannot do without. */
  public static final List<String> REPORT_COLUMNS =
      List.of(
          Columns.NAME,
          Columns.DTYPE,
          Columns.SHAPE,
          Columns.NUMEL,
          Columns.NBYTES,
          NANS,
          INFS,
          ZEROS,
          MIN,
          MAX,
          MEAN,
          STD,
          Columns.L2_NORM,
          Columns.CHECKPOINT);

  StatsView(ReadOptions options) {
    super(options);
  }

  @Override
  void defineColumns(Columns<TensorStats> columns) {
    columns.addMetadata(Columns.NAME, ColumnType.TEXT, TensorStats::tensor, TensorMetadata::name);
    columns.addMetadata(Columns.DTYPE, ColumnType.TEXT, TensorStats::tensor, TensorMetadata::dtype);
    columns.addMetadata(
        Columns.SHAPE, ColumnType.LONGS, TensorStats::tensor, TensorMetadata::shape);
    columns.addMetadata(Columns.NUMEL, ColumnType.LONG, TensorStats::tensor, TensorMetadata::numel);
    columns.addMetadata(
        Columns.NBYTES, ColumnType.LONG, TensorStats::tensor, TensorMetadata::byteCount);
    columns.addComputed(NANS, ColumnType.LONG, TensorStats::getCounts, Counts::nans);
    columns.addComputed(INFS, ColumnType.LONG, TensorStats::getCounts, Counts::infs);
    columns.addComputed(ZEROS, ColumnType.LONG, TensorStats::getCounts, Counts::zeros);
    columns.addComputed(MIN, ColumnType.DOUBLE, TensorStats::getDistribution, Distribution::min);
    columns.addComputed(MAX, ColumnType.DOUBLE, TensorStats::getDistribution, Distribution::max);
    columns.addComputed(MEAN, ColumnType.DOUBLE, TensorStats::getDistribution, Distribution::mean);
    columns.addComputed(STD, ColumnType.DOUBLE, TensorStats::getDistribution, Distribution::std);
    columns.addComputed(
        Columns.L2_NORM, ColumnType.DOUBLE, TensorStats::getDistribution, Distribution::l2Norm);
    if (options.get(Option.SHA256)) {
      columns.addComputed(SHA256, ColumnType.TEXT, TensorStats::values, Values::sha256);
    }
    if (options.find(Option.QUANTILES).isPresent()) {
      columns.addComputed(QUANTILES, ColumnType.DOUBLES, TensorStats::values, Values::quantiles);
    }
    if (options.get(Option.HISTOGRAM) > 0) {
      columns.addComputed(HISTOGRAM, ColumnType.LONGS, TensorStats::values, Values::histogram);
    }
    if (options.get(Option.SINGULAR_VALUES) > 0) {
      columns.addComputed(
          Columns.SINGULAR_VALUES,
          ColumnType.DOUBLES,
          TensorStats::getSpectrum,
          Spectrum::singularValues);
    }
    columns.addMetadata(Columns.CHECKPOINT, ColumnType.TEXT, TensorStats::checkpoint);
    columns.addMetadata(Columns.FILE, ColumnType.TEXT, TensorStats::file);
    if (options.loaded().transforms().changesNames()) {
      columns.addMetadata(
          Columns.STORED_NAME, ColumnType.TEXT, TensorStats::tensor, TensorMetadata::storedName);
    }
    columns.addErrors(options, TensorStats::error);
    columns.addMetadata(PROBLEM, ColumnType.TEXT, TensorStats::findMissingWeights, Finding::detail);
    if (options.loaded().transforms().containsStep(Dequantize.class)) {
      columns.addMetadata(
          Columns.NOTE,
          ColumnType.TEXT,
          stats -> stats.isDequantized() ? DECODED_NOTE : stats.undecodedReason());
    }
    columns.addMetadata(Columns.TIED_TO, ColumnType.TEXT, TensorStats::tiedTo);
    if (options.get(Option.SKETCH) > 0) {
      columns.addComputed(SKETCH, ColumnType.DOUBLES, TensorStats::values, Values::sketch);
    }
    if (options.find(Option.AXIS).isEmpty()) {
      columns.addComputed(ODDITIES, ColumnType.TEXT, StatsView::formatOddities);
    }
    Columns.addIndexAndRole(columns, options);
    AnalysisColumns.addColumns(columns, options);
    if (options.find(Option.QUANTIZATION_ERROR).isPresent()) {
      columns.addComputed(
          QUANTIZATION_ERROR, ColumnType.DOUBLE_MAP, TensorStats::getQuantizationErrors);
    }
  }

  private static @Nullable Object formatOddities(TensorStats stats) {
    String lines =
        stats.findings().stream()
            .filter(it -> it.kind() != FindingKind.MISSING_WEIGHTS)
            .map(it -> it.kind() + ": " + it.detail())
            .collect(Collectors.joining("\n"));
    return lines.isEmpty() ? null : lines;
  }

  @Override
  public Scan<?, TensorStats> createScan(Set<String> required) {
    StatsRequest statistics =
        new StatsRequest(
            required.contains(SHA256),
            required.contains(QUANTILES) ? options.get(Option.QUANTILES) : new double[0],
            required.contains(HISTOGRAM) ? options.get(Option.HISTOGRAM) : 0,
            options.find(Option.HISTOGRAM_RANGE).orElse(null),
            required.contains(SKETCH) ? options.get(Option.SKETCH) : 0,
            required.contains(ODDITIES));
    StatsScan.Request request =
        new StatsScan.Request(
            requiresValues(required) ? statistics : null,
            AnalysisColumns.createRequest(options, required),
            required.contains(QUANTIZATION_ERROR)
                ? options.get(Option.QUANTIZATION_ERROR)
                : List.of(),
            new InScanChecks(required.contains(PROBLEM), required.contains(ODDITIES)),
            false);
    return new StatsScan(options, request)
        .applyAxisOption(required.contains(AnalysisColumns.TOKEN));
  }

  /** Converts a row that a user passes back, such as one of a filtered DataFrame, to a record. */
  public static TensorStats parseRow(ViewRow row) {
    String checkpoint = row.getString(Columns.CHECKPOINT);
    String name = row.findString(Columns.NAME);
    List<Finding> findings = new ArrayList<>(0);
    if (row.has(PROBLEM)) {
      findings.add(
          new Finding(checkpoint, name, null, FindingKind.MISSING_WEIGHTS, row.getString(PROBLEM)));
    }
    row.getString(ODDITIES)
        .lines()
        .map(line -> line.split(": ", 2))
        .forEach(parts ->
            findings.add(new Finding(checkpoint, name, null, FindingKind.of(parts[0]), parts[1])));
    double[] histogram = row.findDoubles(HISTOGRAM);
    Values values =
        new Values(
            row.has(NANS)
                ? new Counts(row.getLong(NANS), row.getLong(INFS), row.getLong(ZEROS))
                : null,
            row.has(MAX)
                ? new Distribution(
                    row.getDouble(MIN),
                    row.getDouble(MAX),
                    row.getDouble(MEAN),
                    row.getDouble(STD),
                    row.getDouble(Columns.L2_NORM))
                : null,
            row.findString(SHA256),
            row.findDoubles(QUANTILES),
            histogram == null
                ? null
                : Arrays.stream(histogram).mapToLong(count -> (long) count).toArray(),
            AnalysisColumns.parseSpectrum(row),
            row.findDoubleMap(QUANTIZATION_ERROR),
            row.findDoubles(SKETCH));
    boolean isDequantized = row.getString(Columns.NOTE).equals(DECODED_NOTE);
    return new TensorStats(
        checkpoint,
        name == null
            ? null
            : Columns.parseTensor(
                row, name, row.getString(Columns.DTYPE), Columns.SHAPE, Columns.NUMEL),
        row.findString(Columns.FILE),
        row.findString(Columns.TIED_TO),
        false,
        isDequantized,
        isDequantized ? null : row.findString(Columns.NOTE),
        row.findLong(Columns.INDEX),
        values,
        findings,
        Columns.parseError(row));
  }
}
