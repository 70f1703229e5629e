package io.tensorckpt.report;

import io.tensorckpt.checkpoint.NaturalOrder;
import io.tensorckpt.scan.Failure;
import io.tensorckpt.scan.TensorRecord;
import java.util.Comparator;
import java.util.List;
import java.util.Optional;
import java.util.PriorityQueue;
import java.util.function.Function;
import java.util.function.ToDoubleFunction;
import org.jspecify.annotations.Nullable;

/** Counts records, and retains the first few in an order. */
final class TopK<T> {
  private final TableSize size;
  private final Comparator<T> order;
  private final PriorityQueue<T> retained;
  private long count;

  TopK(TableSize size, Comparator<T> order) {
    this.size = size;
    this.order = order;
    this.retained = new PriorityQueue<>(order.reversed());
  }

  /** Orders by checkpoint and name. */
  static <T extends TensorRecord> TopK<T> ofTensors(TableSize size) {
    return new TopK<>(size, orderByLocation());
  }

  /** Orders by {@code order}, and then by checkpoint and name. */
  static <T extends TensorRecord> TopK<T> ofTensors(TableSize size, Comparator<T> order) {
    return new TopK<>(size, order.thenComparing(orderByLocation()));
  }

  private static <T extends TensorRecord> Comparator<T> orderByLocation() {
    return Comparator.<T, String>comparing(
            TensorRecord::getSubjectCheckpoint, NaturalOrder::compare)
        .thenComparing(TensorRecord::getName, NaturalOrder::compare);
  }

  static <T> Comparator<T> descendingBy(ToDoubleFunction<T> key) {
    return Comparator.comparingDouble(key).reversed();
  }

  void add(T record) {
    count++;
    if (retained.size() < size.retainedCount()) {
      retained.add(record);
    } else if (order.compare(record, retained.element()) < 0) {
      retained.remove();
      retained.add(record);
    }
  }

  long getCount() {
    return count;
  }

  Optional<T> findFirst() {
    return retained.stream().min(order);
  }

  List<T> toList() {
    return retained.stream().sorted(order).toList();
  }

  Section.Table toTable(String title, List<TableColumn<T>> columns) {
    return TableColumn.createTable(title, columns, toList(), size.shownCount(), count);
  }

  Section.Table toErrorTable(Function<T, String> name, Function<T, @Nullable Failure> error) {
    return toTable(
        "Could not be read",
        List.of(
            TableColumn.ofName(name),
            TableColumn.ofMessage("error", Failure::message).within(error)));
  }
}
