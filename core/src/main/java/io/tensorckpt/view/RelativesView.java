package io.tensorckpt.view;

import io.tensorckpt.option.ReadOptions;
import io.tensorckpt.scan.Scan;
import io.tensorckpt.similarity.Relative;
import io.tensorckpt.similarity.RelativesScan;
import io.tensorckpt.similarity.Similarity;
import java.util.List;
import java.util.Locale;
import java.util.Set;

/** The {@code relatives} view. */
public final class RelativesView extends View<Relative> {
  private static final long serialVersionUID = 1;

  private static final String RELATIVE = "relative";
  private static final String RANK = "rank";
  private static final String RELATION = "relation";
  private static final String SHARED = "shared";

  /** The columns that {@link #parseRow} cannot do without. */
  public static final List<String> REPORT_COLUMNS =
      List.of(Columns.CHECKPOINT, RELATIVE, RANK, RELATION);

  /** The columns that do not depend on options. */
  public static final Projection<Relative> COLUMNS =
      new Projection<>(Columns.collect(RelativesView::defineFixedColumns));

  RelativesView(ReadOptions options) {
    super(options);
  }

  private static void defineFixedColumns(Columns<Relative> columns) {
    columns.addComputed(Columns.CHECKPOINT, ColumnType.TEXT, Relative::checkpoint);
    columns.addComputed(RELATIVE, ColumnType.TEXT, Relative::similarity, Similarity::relative);
    columns.addComputed(RANK, ColumnType.INTEGER, it -> it.similarity() == null ? null : it.rank());
    columns.addComputed(RELATION, ColumnType.TEXT, Relative::similarity, Similarity::relation);
    columns.addComputed(
        Columns.REL_L2, ColumnType.DOUBLE, Relative::similarity, Similarity::relativeL2);
    columns.addComputed(
        Columns.COSINE, ColumnType.DOUBLE, Relative::similarity, Similarity::cosine);
    columns.addComputed(
        SHARED, ColumnType.DOUBLE, Relative::similarity, Similarity::pairedFraction);
  }

  @Override
  void defineColumns(Columns<Relative> columns) {
    defineFixedColumns(columns);
    columns.addErrors(options, Relative::error);
  }

  @Override
  public Scan<?, Relative> createScan(Set<String> requiredColumns) {
    return new RelativesScan(options, StoredSketches::readFile);
  }

  /** Converts a row that a user passes back, such as one of a filtered DataFrame, to a record. */
  public static Relative parseRow(ViewRow row) {
    String checkpoint = row.getString(Columns.CHECKPOINT);
    Similarity similarity =
        !row.has(RELATION)
            ? null
            : new Similarity(
                checkpoint,
                row.getString(RELATIVE),
                Similarity.Relation.valueOf(row.getString(RELATION).toUpperCase(Locale.ROOT)),
                row.findDouble(Columns.REL_L2),
                row.findDouble(Columns.COSINE),
                row.getDouble(SHARED));
    return new Relative(checkpoint, (int) row.getLong(RANK), similarity, Columns.parseError(row));
  }
}
