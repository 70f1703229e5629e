package io.tensorckpt.report;

import io.tensorckpt.scan.TensorRecord;
import java.util.Comparator;
import java.util.List;
import java.util.stream.Stream;

/** Accumulates the table that ranks a report's tensors, and lists those of a heat map's cell. */
final class TensorListing<T extends TensorRecord> {
  private final TableSize size;
  private final TopK<T> ranked;
  private final TopK<T> unranked;

  TensorListing(TableSize size, Comparator<T> order) {
    this.size = size;
    ranked = TopK.ofTensors(size, order);
    unranked = TopK.ofTensors(size);
  }

  void addRanked(T record) {
    ranked.add(record);
  }

  /** Adds a record that only a page lists, after the ranked ones. */
  void addUnranked(T record) {
    if (size.retainedCount() > size.shownCount()) {
      unranked.add(record);
    }
  }

  List<T> listRanked() {
    return ranked.toList();
  }

  /** Creates the table, and links its rows to the cells of {@code maps}. */
  Section createTable(String title, List<TableColumn<T>> columns, HeatMaps maps) {
    List<T> records =
        Stream.concat(ranked.toList().stream(), unranked.toList().stream())
            .limit(size.retainedCount())
            .toList();
    maps.linkRows(records);
    int shownCount = size.shownCount();
    List<T> shown = records.subList(0, (int) Math.min(shownCount, ranked.getCount()));
    return new Section.TensorTable(
        TableColumn.createTable(title, columns, shown, shownCount, ranked.getCount()),
        TableColumn.createTable(
            shown.isEmpty() ? "Tensors" : title,
            columns,
            records,
            shownCount,
            ranked.getCount() + unranked.getCount()));
  }
}
