package io.tensorckpt.report;

import io.tensorckpt.report.ModelIndex.Model;
import io.tensorckpt.scan.TensorRecord;
import io.tensorckpt.util.Formatting;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.NavigableSet;
import java.util.Objects;
import java.util.Set;
import java.util.TreeSet;
import java.util.function.Consumer;
import java.util.function.Supplier;

/** An accumulator for each of the first models in path order, whatever the order of the records. */
final class PerModel<T> {
  private static final int MAX_MODELS = 200;

  record Labeled<T>(String label, T value) {}

  private final ModelIndex index;
  private final Supplier<T> factory;
  private final Set<Model> seen = new HashSet<>();
  private final NavigableSet<Model> retained = new TreeSet<>(Model.ORDER);
  private final Map<Model, T> accumulators = new HashMap<>();

  PerModel(ModelIndex index, Supplier<T> factory) {
    this.index = index;
    this.factory = factory;
  }

  /** Passes the accumulator of the model of {@code record} to {@code action}, if it is retained. */
  void update(TensorRecord record, Consumer<T> action) {
    Model model = index.getModel(record);
    if (seen.add(model)) {
      retained.add(model);
      accumulators.put(model, factory.get());
      if (retained.size() > MAX_MODELS) {
        accumulators.remove(retained.pollLast());
      }
    }
    T accumulator = accumulators.get(model);
    if (accumulator != null) {
      action.accept(accumulator);
    }
  }

  List<Labeled<T>> toList() {
    return retained.stream()
        .map(it -> new Labeled<T>(index.getLabel(it), Objects.requireNonNull(accumulators.get(it))))
        .toList();
  }

  /** Returns a sentence on the models beyond {@code shownCount}, or "" if there are none. */
  String describeOmitted(int shownCount) {
    return shownCount >= seen.size()
        ? ""
        : Formatting.format(
            "Only %,d of %,d models are shown. Report on another model alone to see it.",
            shownCount, seen.size());
  }

  /** Describes the models that {@link #toList} omits. */
  String describeOmitted() {
    return describeOmitted(retained.size());
  }
}
