package io.tensorckpt.view;

import io.tensorckpt.analysis.Spectrum;
import io.tensorckpt.option.InputOptions;
import io.tensorckpt.option.Option;
import io.tensorckpt.option.ReadOptions;
import io.tensorckpt.scan.CheckpointPair;
import io.tensorckpt.scan.DiffScan;
import io.tensorckpt.scan.DiffStatus;
import io.tensorckpt.scan.Explanation;
import io.tensorckpt.scan.Scan;
import io.tensorckpt.scan.TensorDiff;
import io.tensorckpt.scan.TensorDiff.Counts;
import io.tensorckpt.scan.TensorDiff.Metrics;
import io.tensorckpt.scan.TensorDiff.Side;
import io.tensorckpt.scan.TensorMetadata;
import io.tensorckpt.tensor.DType;
import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import java.util.Set;

/** The {@code diff} view. */
public final class DiffView extends View<TensorDiff> {
  private static final long serialVersionUID = 1;

  private static final String BASE_NAME = "base_name";
  private static final String BASE_DTYPE = "base_dtype";
  private static final String BASE_SHAPE = "base_shape";
  private static final String BASE_NUMEL = "base_numel";

  private static final String CHANGED = "changed";
  private static final String EXCEEDING = "exceeding";
  private static final String NONFINITE = "nonfinite";
  private static final String MAX_ABS_DIFF = "max_abs_diff";
  private static final String L2_DIFF = "l2_diff";
  private static final String BASE_L2_NORM = "base_l2_norm";
  private static final String EXPLANATION = "explanation";
  private static final String PAIRED_BY = "paired_by";
  private static final String RULE = "rule";
  private static final String QUANTIZATION = "quantization";
  private static final String BASE_QUANTIZATION = "base_quantization";

  /** The columns that {@link #parseRow} cannot do without. */
  public static final List<String> REPORT_COLUMNS =
      List.of(
          Columns.NAME,
          Columns.STATUS,
          Columns.DTYPE,
          Columns.SHAPE,
          BASE_SHAPE,
          Columns.NUMEL,
          BASE_NUMEL,
          CHANGED,
          NONFINITE,
          MAX_ABS_DIFF,
          L2_DIFF,
          Columns.REL_L2,
          Columns.COSINE,
          Columns.L2_NORM,
          BASE_L2_NORM,
          Columns.CHECKPOINT,
          Columns.BASE_CHECKPOINT);

  DiffView(ReadOptions options) {
    super(options);
  }

  /** Returns whether rows with these columns come from a diff. */
  public static boolean isDiff(List<String> columns) {
    return columns.contains(Columns.REL_L2);
  }

  /** Returns whether diff rows with these columns come from a run. */
  public static boolean isRun(List<String> columns) {
    return columns.contains(Columns.STEP);
  }

  @Override
  void defineColumns(Columns<TensorDiff> columns) {
    boolean isRun = options.get(Option.CONSECUTIVE);
    InputOptions base = options.base();
    columns.addMetadata(
        Columns.NAME, ColumnType.TEXT, TensorDiff::getSubject, TensorMetadata::name);
    columns.addComputed(Columns.STATUS, ColumnType.TEXT, TensorDiff::status);
    columns.addMetadata(
        Columns.DTYPE, ColumnType.TEXT, TensorDiff::getTensor, TensorMetadata::dtype);
    columns.addMetadata(
        BASE_DTYPE, ColumnType.TEXT, TensorDiff::getBaseTensor, TensorMetadata::dtype);
    columns.addMetadata(
        Columns.SHAPE, ColumnType.LONGS, TensorDiff::getTensor, TensorMetadata::shape);
    columns.addMetadata(
        BASE_SHAPE, ColumnType.LONGS, TensorDiff::getBaseTensor, TensorMetadata::shape);
    columns.addMetadata(
        Columns.NUMEL, ColumnType.LONG, TensorDiff::getTensor, TensorMetadata::numel);
    columns.addComputed(CHANGED, ColumnType.LONG, TensorDiff::counts, Counts::changed);
    columns.addComputed(EXCEEDING, ColumnType.LONG, TensorDiff::counts, Counts::exceeding);
    columns.addComputed(NONFINITE, ColumnType.LONG, TensorDiff::metrics, Metrics::nonFiniteCount);
    columns.addComputed(MAX_ABS_DIFF, ColumnType.DOUBLE, TensorDiff::metrics, Metrics::maxAbsDiff);
    columns.addComputed(L2_DIFF, ColumnType.DOUBLE, TensorDiff::metrics, Metrics::l2Diff);
    columns.addComputed(
        Columns.REL_L2, ColumnType.DOUBLE, TensorDiff::metrics, Metrics::relativeL2);
    columns.addComputed(Columns.COSINE, ColumnType.DOUBLE, TensorDiff::metrics, Metrics::cosine);
    columns.addComputed(Columns.L2_NORM, ColumnType.DOUBLE, TensorDiff::metrics, Metrics::l2Norm);
    columns.addComputed(BASE_L2_NORM, ColumnType.DOUBLE, TensorDiff::metrics, Metrics::baseL2Norm);
    columns.addMetadata(
        Columns.CHECKPOINT, ColumnType.TEXT, TensorDiff::pair, CheckpointPair::checkpoint);
    columns.addMetadata(
        Columns.BASE_CHECKPOINT, ColumnType.TEXT, TensorDiff::pair, CheckpointPair::baseCheckpoint);
    columns.addMetadata(
        BASE_NUMEL, ColumnType.LONG, TensorDiff::getBaseTensor, TensorMetadata::numel);
    if (isRun) {
      StepColumns.addStepNumber(columns);
    }
    if (options.get(Option.SINGULAR_VALUES) > 0) {
      columns.addComputed(
          Columns.SINGULAR_VALUES,
          ColumnType.DOUBLES,
          TensorDiff::getSpectrum,
          Spectrum::singularValues);
    }
    if (options.loaded().transforms().changesNames()) {
      columns.addMetadata(
          Columns.STORED_NAME, ColumnType.TEXT, TensorDiff::getTensor, TensorMetadata::storedName);
    }
    if (base != null && base.transforms().changesNames()) {
      columns.addMetadata(
          "base_stored_name",
          ColumnType.TEXT,
          TensorDiff::getBaseTensor,
          TensorMetadata::storedName);
    }
    columns.addErrors(options, TensorDiff::error);
    columns.addMetadata(Columns.NOTE, ColumnType.TEXT, TensorDiff::getNote);
    columns.addMetadata(
        BASE_NAME, ColumnType.TEXT, TensorDiff::getBaseTensor, TensorMetadata::name);
    columns.addMetadata(PAIRED_BY, ColumnType.TEXT, TensorDiff::pairedBy);
    columns.addMetadata(RULE, ColumnType.TEXT, diff -> diff.rule().isEmpty() ? null : diff.rule());
    columns.addMetadata(QUANTIZATION, ColumnType.TEXT, TensorDiff::loaded, Side::quantization);
    columns.addMetadata(BASE_QUANTIZATION, ColumnType.TEXT, TensorDiff::base, Side::quantization);
    if (isRun) {
      StepColumns.addStepDetails(columns);
    }
    Columns.addIndexAndRole(columns, options);
    columns.addComputed(EXPLANATION, ColumnType.TEXT, TensorDiff::explanation);
    if (isRun) {
      StepColumns.addLastColumns(columns);
    } else {
      PairColumns.addLastColumns(columns);
    }
    AnalysisColumns.addColumns(columns, options);
    AnalysisColumns.addChangeColumns(columns, options);
  }

  @Override
  public Scan<?, TensorDiff> createScan(Set<String> required) {
    boolean isWholeTensor = options.find(Option.AXIS).isEmpty();
    DiffScan.Request request =
        new DiffScan.Request(
            requiresValues(required),
            AnalysisColumns.createRequest(options, required),
            StepColumns.needsTrainerLogs(required),
            required.contains(EXPLANATION) && isWholeTensor,
            isWholeTensor && requiresValues(required));
    return new DiffScan(options, request).applyAxisOption(required.contains(AnalysisColumns.TOKEN));
  }

  /** Converts a row that a user passes back, such as one of a filtered DataFrame, to a record. */
  public static TensorDiff parseRow(ViewRow row) {
    DiffStatus status = DiffStatus.valueOf(row.getString(Columns.STATUS).toUpperCase(Locale.ROOT));
    String note = row.findString(Columns.NOTE);
    CheckpointPair.Caveat caveat =
        Arrays.stream(CheckpointPair.Caveat.values())
            .filter(it -> it.getMessage().equals(note))
            .findFirst()
            .orElse(null);

    String name = row.getString(Columns.NAME);
    // base_name and base_dtype are optional. Without them, the base is taken to be like the loaded
    // side.
    String baseName = row.has(BASE_NAME) ? row.getString(BASE_NAME) : name;
    String baseDtype =
        row.has(BASE_DTYPE)
            ? row.getString(BASE_DTYPE)
            : row.has(Columns.DTYPE) ? row.getString(Columns.DTYPE) : DType.FLOAT32.toString();
    return new TensorDiff(
        PairColumns.parsePair(row, caveat),
        !row.has(Columns.NUMEL)
            ? null
            : new Side(
                Columns.parseTensor(
                    row, name, row.getString(Columns.DTYPE), Columns.SHAPE, Columns.NUMEL),
                row.findString(QUANTIZATION)),
        !row.has(BASE_NUMEL)
            ? null
            : new Side(
                Columns.parseTensor(row, baseName, baseDtype, BASE_SHAPE, BASE_NUMEL),
                row.findString(BASE_QUANTIZATION)),
        row.getString(RULE),
        row.findString(PAIRED_BY),
        caveat == null ? note : null,
        row.findLong(Columns.INDEX),
        status,
        !row.has(CHANGED) ? null : new Counts(row.getLong(CHANGED), row.getLong(EXCEEDING)),
        !row.has(L2_DIFF)
            ? null
            : new Metrics(
                row.getLong(NONFINITE),
                row.getDouble(MAX_ABS_DIFF),
                row.getDouble(L2_DIFF),
                row.getDouble(Columns.REL_L2),
                row.findDouble(Columns.COSINE),
                row.getDouble(Columns.L2_NORM),
                row.getDouble(BASE_L2_NORM),
                AnalysisColumns.parseSpectrum(row)),
        row.has(EXPLANATION)
            ? Explanation.valueOf(row.getString(EXPLANATION).toUpperCase(Locale.ROOT))
            : null,
        Columns.parseError(row));
  }
}
