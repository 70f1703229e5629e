package io.tensorckpt.view;

import io.tensorckpt.audit.Auditor;
import io.tensorckpt.audit.RunHistories;
import io.tensorckpt.finding.Finding;
import io.tensorckpt.finding.FindingKind;
import io.tensorckpt.option.ReadOptions;
import io.tensorckpt.scan.CheckpointFinder;
import io.tensorckpt.scan.DerivedScan;
import io.tensorckpt.scan.Scan;
import java.util.List;
import java.util.Set;

/** The {@code findings} view. */
public final class FindingsView extends View<Finding> {
  private static final long serialVersionUID = 1;

  private static final String KIND = "kind";
  private static final String MESSAGE = "message";

  /** The columns that do not depend on options. */
  public static final Projection<Finding> COLUMNS =
      new Projection<>(Columns.collect(FindingsView::defineFixedColumns));

  private static final class AuditScan extends DerivedScan<Finding> {
    private static final long serialVersionUID = 1;

    AuditScan(ReadOptions options) {
      super(options);
    }

    @Override
    protected List<Finding> computeRecords(CheckpointFinder finder) {
      return new Auditor(finder).audit(RunHistories.EMPTY).findings();
    }
  }

  FindingsView(ReadOptions options) {
    super(options);
  }

  private static void defineFixedColumns(Columns<Finding> columns) {
    columns.addMetadata(Columns.CHECKPOINT, ColumnType.TEXT, Finding::checkpoint);
    columns.addComputed(Columns.NAME, ColumnType.TEXT, Finding::name);
    columns.addComputed(Columns.STEP, ColumnType.LONG, Finding::step);
    columns.addComputed("severity", ColumnType.TEXT, Finding::severity);
    columns.addComputed(KIND, ColumnType.TEXT, Finding::kind);
    columns.addComputed(MESSAGE, ColumnType.TEXT, Finding::message);
  }

  @Override
  void defineColumns(Columns<Finding> columns) {
    defineFixedColumns(columns);
    // An unreadable file is a finding, so these are always null.
    columns.addErrors(options, finding -> null);
  }

  @Override
  public Scan<?, Finding> createScan(Set<String> requiredColumns) {
    return new AuditScan(options.forAudit());
  }

  /** Converts a row that a user passes back, such as one of a filtered DataFrame, to a record. */
  public static Finding parseRow(ViewRow row) {
    FindingKind kind = FindingKind.of(row.getString(KIND));
    return new Finding(
        row.getString(Columns.CHECKPOINT),
        row.findString(Columns.NAME),
        row.findLong(Columns.STEP),
        kind,
        row.getString(MESSAGE).replace(". " + kind.getRemediation(), ""));
  }
}
