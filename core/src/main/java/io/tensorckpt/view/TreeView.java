package io.tensorckpt.view;

import io.tensorckpt.option.ReadOptions;
import io.tensorckpt.scan.TreeScan;
import io.tensorckpt.scan.TreeScan.Entry;
import io.tensorckpt.scan.TreeScan.Node;
import java.util.Set;

/** The {@code tree} view. */
final class TreeView extends ListingView<Entry> {
  private static final long serialVersionUID = 1;

  TreeView(ReadOptions options) {
    super(options);
  }

  @Override
  void defineColumns(Columns<Entry> columns) {
    columns.addMetadata("path", ColumnType.TEXT, Entry::node, Node::path);
    columns.addMetadata("depth", ColumnType.INTEGER, Entry::node, Node::depth);
    columns.addMetadata("kind", ColumnType.TEXT, Entry::node, Node::kind);
    columns.addMetadata("tensors", ColumnType.LONG, Entry::node, Node::tensorCount);
    columns.addMetadata(Columns.NUMEL, ColumnType.LONG, Entry::node, Node::numel);
    columns.addMetadata(Columns.NBYTES, ColumnType.LONG, Entry::node, Node::byteCount);
    columns.addMetadata(Columns.CHECKPOINT, ColumnType.TEXT, Entry::checkpoint);
    columns.addErrors(options, Entry::error);
  }

  @Override
  public TreeScan createScan(Set<String> requiredColumns) {
    return new TreeScan(options);
  }

  @Override
  public Unit getUnit() {
    return Unit.ROW;
  }

  @Override
  public Contribution getContribution(Entry entry) {
    return Contribution.ofRow(entry.checkpoint(), null, entry.error());
  }
}
