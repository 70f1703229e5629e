package io.tensorckpt.report;

import io.tensorckpt.scan.ScanPlan;
import io.tensorckpt.util.Formatting;
import io.tensorckpt.util.LabelCounts;
import io.tensorckpt.view.ColumnType;
import io.tensorckpt.view.Columns;
import io.tensorckpt.view.ListingView;
import io.tensorckpt.view.MetadataView;
import io.tensorckpt.view.ViewColumn;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Consumer;

/** Prints every record of a {@link ListingView} as an aligned table, under its totals. */
public final class RowListing<T> {
  private static final int MAX_VALUE_LENGTH = 120;

  private final ListingView<T> view;
  private final ScanPlan<?, T> plan;
  private final CheckpointNames checkpoints = new CheckpointNames();
  private final CheckpointNames files = new CheckpointNames();
  private final Set<String> models = new HashSet<>();
  private final LabelCounts categories = new LabelCounts();
  private long elementCount;
  private long byteCount;
  private long errorCount;

  /**
   * @param plan it is run several times, so it should read no values
   */
  public RowListing(ListingView<T> view, ScanPlan<?, T> plan) {
    this.view = view;
    this.plan = plan;
    plan.forEach(record -> add(view.getContribution(record)));
  }

  private void add(ListingView.Contribution record) {
    checkpoints.add(record.checkpoint());
    files.add(record.file());
    if (!record.isTrainingState() && record.checkpoint() != null) {
      models.add(record.checkpoint());
    }
    errorCount += record.isError() ? 1 : 0;
    // A file with an error is still a file.
    if (!record.isError() || view.getUnit() == ListingView.Unit.FILE) {
      elementCount += record.numel();
      byteCount += record.byteCount();
      categories.add(record.category());
    }
  }

  public boolean hasErrors() {
    return errorCount > 0;
  }

  /** Returns the number of checkpoints that hold more than training state. */
  public int getModelCount() {
    return models.size();
  }

  public String formatTotals() {
    long count = categories.getTotal();
    String bytes = Formatting.formatBytes(byteCount);
    return switch (view.getUnit()) {
      case FILE ->
          Formatting.format(
              "%s: %s (%s), %s.",
              files.getTitle(), Formatting.formatCount(count, "file"), categories, bytes);
      case CHECKPOINT ->
          Formatting.format(
              "%s: %s (%s), %s.",
              checkpoints.getTitle(),
              Formatting.formatCount(count, "checkpoint"),
              categories,
              bytes);
      case ROW ->
          count == 0
              ? "Nothing was found."
              : checkpoints.getTitle() + ": " + Formatting.formatCount(count, "row") + ".";
      case TENSOR ->
          count == 0
              ? "Nothing was found."
              : Formatting.format(
                  "%s: %s (%s), %s, %s, in %s.",
                  checkpoints.getTitle(),
                  Formatting.formatCount(count, "tensor"),
                  categories,
                  Formatting.formatCount(elementCount, "element"),
                  bytes,
                  Formatting.formatCount(files.getCount(), "file"));
    };
  }

  public void printTable(Consumer<String> output) {
    List<TableColumn<T>> columns = selectColumns();
    ColumnWidths widths = new ColumnWidths(columns.stream().map(TableColumn::toHeading).toList());
    plan.forEach(record -> widths.measureRow(TableColumn.formatCells(columns, record)));
    output.accept(Formatting.escapeControlCharacters(formatTotals()));
    if (categories.getTotal() + errorCount > 0) {
      output.accept("");
      output.accept(widths.formatHeader());
      plan.forEach(
          record -> output.accept(widths.formatRow(TableColumn.formatCells(columns, record))));
    }
  }

  private List<TableColumn<T>> selectColumns() {
    List<TableColumn<T>> shown = new ArrayList<>();
    if (view.getUnit() == ListingView.Unit.FILE || files.getCount() > 1) {
      shown.add(
          TableColumn.ofText(
              "file",
              record -> files.getLabel(Objects.toString(view.getContribution(record).file(), ""))));
    } else if (checkpoints.getCount() > 1) {
      shown.add(
          checkpoints.createColumn(
              record -> Objects.toString(view.getContribution(record).checkpoint(), "")));
    }
    for (ViewColumn<T> column : view.getColumns()) {
      String name = column.name();
      if (name.equals(MetadataView.VALUE)) {
        shown.add(
            TableColumn.ofText(
                name,
                record ->
                    Formatting.abbreviateMiddle(
                        Objects.toString(column.getValue(record), ""), MAX_VALUE_LENGTH)));
      } else if (column.type() == ColumnType.LONG || column.type() == ColumnType.INTEGER) {
        shown.add(TableColumn.ofNumber(name, column::getValue));
      } else if (name.equals(Columns.TIED_TO)
          ? hasAnyValue(column)
          : !Set.of(Columns.FILE, Columns.CHECKPOINT, Columns.DATA).contains(name)) {
        shown.add(TableColumn.ofText(name, column::getValue));
      }
    }
    return shown;
  }

  private boolean hasAnyValue(ViewColumn<T> column) {
    AtomicBoolean found = new AtomicBoolean();
    plan.forEach(record -> found.compareAndSet(false, column.getValue(record) != null));
    return found.get();
  }
}
