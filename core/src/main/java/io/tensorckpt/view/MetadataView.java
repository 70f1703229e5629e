package io.tensorckpt.view;

import io.tensorckpt.format.MetadataEntry;
import io.tensorckpt.option.ReadOptions;
import io.tensorckpt.scan.MetadataScan;
import io.tensorckpt.scan.MetadataScan.Entry;
import java.util.Set;

/** The {@code metadata} view. */
public final class MetadataView extends ListingView<Entry> {
  private static final long serialVersionUID = 1;

  public static final String VALUE = "value";

  MetadataView(ReadOptions options) {
    super(options);
  }

  @Override
  void defineColumns(Columns<Entry> columns) {
    columns.addMetadata("key", ColumnType.TEXT, Entry::metadata, MetadataEntry::key);
    columns.addMetadata("type", ColumnType.TEXT, Entry::metadata, MetadataEntry::type);
    columns.addMetadata(VALUE, ColumnType.TEXT, Entry::metadata, MetadataEntry::value);
    columns.addMetadata(Columns.CHECKPOINT, ColumnType.TEXT, Entry::checkpoint);
    columns.addMetadata(Columns.FILE, ColumnType.TEXT, Entry::file);
    columns.addErrors(options, Entry::error);
  }

  @Override
  public MetadataScan createScan(Set<String> requiredColumns) {
    return new MetadataScan(options);
  }

  @Override
  public Unit getUnit() {
    return Unit.ROW;
  }

  @Override
  public Contribution getContribution(Entry entry) {
    return Contribution.ofRow(entry.checkpoint(), entry.file(), entry.error());
  }
}
