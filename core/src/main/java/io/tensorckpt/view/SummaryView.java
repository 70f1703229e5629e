package io.tensorckpt.view;

import io.tensorckpt.audit.Auditor;
import io.tensorckpt.audit.RunHistories;
import io.tensorckpt.audit.Summary;
import io.tensorckpt.audit.Verdict;
import io.tensorckpt.option.ReadOptions;
import io.tensorckpt.scan.CheckpointFinder;
import io.tensorckpt.scan.DerivedScan;
import io.tensorckpt.scan.Scan;
import java.util.List;
import java.util.Locale;
import java.util.Set;

/** The {@code summary} view. */
public final class SummaryView extends View<Summary> {
  private static final long serialVersionUID = 1;

  private static final String VERDICT = "verdict";
  private static final String PASSED = "passed";
  private static final String CHECKED_FRACTION = "checked_fraction";
  private static final String ERROR_COUNT = "error_count";
  private static final String WARNING_COUNT = "warning_count";
  private static final String MESSAGE = "message";

  public static final Projection<Summary> COLUMNS =
      new Projection<>(Columns.collect(SummaryView::defineFixedColumns));

  private static final class SummaryScan extends DerivedScan<Summary> {
    private static final long serialVersionUID = 1;

    SummaryScan(ReadOptions options) {
      super(options);
    }

    @Override
    protected List<Summary> computeRecords(CheckpointFinder finder) {
      return new Auditor(finder).audit(RunHistories.EMPTY).summaries();
    }
  }

  SummaryView(ReadOptions options) {
    super(options);
  }

  private static void defineFixedColumns(Columns<Summary> columns) {
    columns.addMetadata(Columns.CHECKPOINT, ColumnType.TEXT, Summary::checkpoint);
    columns.addComputed(Columns.BASE_CHECKPOINT, ColumnType.TEXT, Summary::baseCheckpoint);
    columns.addComputed(VERDICT, ColumnType.TEXT, Summary::verdict);
    columns.addComputed(PASSED, ColumnType.BOOLEAN, Summary::passed);
    columns.addComputed(CHECKED_FRACTION, ColumnType.DOUBLE, Summary::checkedFraction);
    columns.addComputed(ERROR_COUNT, ColumnType.LONG, Summary::errorCount);
    columns.addComputed(WARNING_COUNT, ColumnType.LONG, Summary::warningCount);
    columns.addComputed(Columns.REL_L2, ColumnType.DOUBLE, Summary::relativeL2);
    columns.addComputed(MESSAGE, ColumnType.TEXT, Summary::message);
  }

  @Override
  void defineColumns(Columns<Summary> columns) {
    defineFixedColumns(columns);
  }

  @Override
  public Scan<?, Summary> createScan(Set<String> requiredColumns) {
    return new SummaryScan(options.forAudit());
  }

  /** Converts a row that a user passes back, such as one of a filtered DataFrame, to a record. */
  public static Summary parseRow(ViewRow row) {
    return new Summary(
        row.findString(Columns.CHECKPOINT),
        row.findString(Columns.BASE_CHECKPOINT),
        Verdict.valueOf(row.getString(VERDICT).toUpperCase(Locale.ROOT)),
        Boolean.TRUE.equals(row.get(PASSED)),
        row.getDouble(CHECKED_FRACTION),
        row.getLong(ERROR_COUNT),
        row.getLong(WARNING_COUNT),
        row.findDouble(Columns.REL_L2),
        row.getString(MESSAGE));
  }
}
