package io.tensorckpt.view;

import io.tensorckpt.option.ReadOptions;
import io.tensorckpt.scan.DataScan;
import io.tensorckpt.scan.TensorRow;
import io.tensorckpt.source.FileSource;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/** The {@code tensors} and {@code chunks} views, whose rows hold tensor data. */
final class DataView extends ListingView<TensorRow> {
  private static final long serialVersionUID = 1;

  private final boolean isChunked;

  DataView(ReadOptions options, boolean isChunked) {
    super(options);
    this.isChunked = isChunked;
  }

  @Override
  void defineColumns(Columns<TensorRow> columns) {
    columns.addMetadata(Columns.NAME, ColumnType.TEXT, TensorRow::tensor, TensorDescriptor::name);
    columns.addMetadata(Columns.DTYPE, ColumnType.TEXT, TensorRow::tensor, TensorDescriptor::dtype);
    columns.addMetadata(
        Columns.SHAPE, ColumnType.LONGS, TensorRow::tensor, TensorDescriptor::shape);
    columns.addMetadata(Columns.NUMEL, ColumnType.LONG, TensorRow::tensor, TensorDescriptor::numel);
    columns.addMetadata(
        Columns.NBYTES, ColumnType.LONG, TensorRow::tensor, it -> it.data().length());
    columns.addComputed(Columns.DATA, ColumnType.BINARY, TensorRow::data);
    if (isChunked) {
      columns.addMetadata(
          "offset", ColumnType.LONG, row -> row.tensor() == null ? null : row.offset());
      columns.addMetadata("tensor_shape", ColumnType.LONGS, TensorRow::wholeShape);
    }
    columns.addMetadata(Columns.CHECKPOINT, ColumnType.TEXT, TensorRow::checkpoint);
    columns.addMetadata(Columns.FILE, ColumnType.TEXT, TensorRow::tensor, it -> it.file().path());
    if (options.loaded().transforms().changesNames()) {
      columns.addMetadata(
          Columns.STORED_NAME, ColumnType.TEXT, TensorRow::tensor, TensorDescriptor::storedName);
    }
    columns.addErrors(options, TensorRow::error);
    if (isChunked) {
      columns.addMetadata(
          "file_offset", ColumnType.LONG, TensorRow::tensor, DataView::findFileOffset);
    } else {
      columns.addMetadata(Columns.TIED_TO, ColumnType.TEXT, TensorRow::tiedTo);
    }
  }

  /** Returns null unless the file stores the tensor's bytes unchanged and without a checksum. */
  private static @Nullable Object findFileOffset(TensorDescriptor tensor) {
    return tensor.data() instanceof FileSource range && range.file().equals(tensor.file())
        ? range.offset()
        : null;
  }

  @Override
  public DataScan createScan(Set<String> requiredColumns) {
    return new DataScan(options, isChunked, requiredColumns.contains(Columns.DATA));
  }

  @Override
  public Unit getUnit() {
    return Unit.TENSOR;
  }

  @Override
  public Contribution getContribution(TensorRow row) {
    TensorDescriptor tensor = row.tensor();
    return tensor == null
        ? Contribution.ofRow(row.checkpoint(), null, row.error())
        : new Contribution(
            row.checkpoint(),
            tensor.file().path(),
            row.error() != null,
            tensor.isTrainingState(),
            tensor.dtype().toString(),
            tensor.numel(),
            tensor.data().length());
  }
}
