package io.tensorckpt.view;

import io.tensorckpt.checkpoint.FileScanResult;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.option.ReadOptions;
import io.tensorckpt.scan.Failure;
import io.tensorckpt.scan.FilesScan;
import io.tensorckpt.scan.FilesScan.Entry;
import java.time.Instant;
import java.util.Set;

/** The {@code files} view. */
final class FilesView extends ListingView<Entry> {
  private static final long serialVersionUID = 1;

  FilesView(ReadOptions options) {
    super(options);
  }

  @Override
  void defineColumns(Columns<Entry> columns) {
    columns.addMetadata(Columns.FILE, ColumnType.TEXT, Entry::path);
    columns.addMetadata(Columns.STATUS, ColumnType.TEXT, Entry::status);
    columns.addMetadata("format", ColumnType.TEXT, Entry::format);
    columns.addMetadata("size", ColumnType.LONG, Entry::file, StoredFile::length);
    columns.addMetadata(
        "modified",
        ColumnType.TIMESTAMP,
        Entry::file,
        file -> Instant.ofEpochMilli(file.modificationTime()));
    columns.addMetadata("tensors", ColumnType.LONG, Entry::tensorCount);
    columns.addMetadata("message", ColumnType.TEXT, Entry::reason, Failure::message);
    columns.addMetadata(Columns.CHECKPOINT, ColumnType.TEXT, Entry::checkpoint);
    columns.addErrors(options, Entry::getError);
  }

  @Override
  public FilesScan createScan(Set<String> requiredColumns) {
    return new FilesScan(options);
  }

  @Override
  public Unit getUnit() {
    return Unit.FILE;
  }

  @Override
  public Contribution getContribution(Entry entry) {
    return new Contribution(
        entry.checkpoint(),
        entry.path(),
        entry.status() == FileScanResult.Status.ERROR,
        false,
        entry.status().toString(),
        0,
        entry.file() == null ? 0 : entry.file().length());
  }
}
