package io.tensorckpt.view;

import io.tensorckpt.option.ReadOptions;
import io.tensorckpt.scan.CheckpointsScan;
import io.tensorckpt.scan.CheckpointsScan.Entry;
import io.tensorckpt.scan.CheckpointsScan.Totals;
import java.util.Set;

/** The {@code checkpoints} view. */
final class CheckpointsView extends ListingView<Entry> {
  private static final long serialVersionUID = 1;

  CheckpointsView(ReadOptions options) {
    super(options);
  }

  @Override
  void defineColumns(Columns<Entry> columns) {
    columns.addMetadata(Columns.CHECKPOINT, ColumnType.TEXT, Entry::checkpoint);
    columns.addMetadata("format", ColumnType.TEXT, Entry::totals, Totals::format);
    columns.addMetadata(Columns.ROLE, ColumnType.TEXT, Entry::totals, Totals::role);
    columns.addMetadata("files", ColumnType.LONG, Entry::totals, Totals::fileCount);
    columns.addMetadata("size", ColumnType.LONG, Entry::totals, Totals::byteCount);
    columns.addMetadata("tensors", ColumnType.LONG, Entry::totals, Totals::tensorCount);
    columns.addMetadata("parameters", ColumnType.LONG, Entry::totals, Totals::parameterCount);
    columns.addMetadata(Columns.DTYPE, ColumnType.TEXT, Entry::totals, Totals::dtype);
    columns.addMetadata("quantization", ColumnType.TEXT, Entry::totals, Totals::quantization);
    columns.addMetadata("modified", ColumnType.TIMESTAMP, Entry::totals, Totals::modified);
    columns.addErrors(options, Entry::error);
  }

  @Override
  public CheckpointsScan createScan(Set<String> requiredColumns) {
    return new CheckpointsScan(options);
  }

  @Override
  public Unit getUnit() {
    return Unit.CHECKPOINT;
  }

  @Override
  public Contribution getContribution(Entry entry) {
    Totals totals = entry.totals();
    return totals == null
        ? Contribution.ofRow(entry.checkpoint(), null, entry.error())
        : new Contribution(
            entry.checkpoint(),
            null,
            false,
            false,
            totals.role().toString(),
            0,
            totals.byteCount());
  }
}
