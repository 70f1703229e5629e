package io.tensorckpt.scan;

import io.tensorckpt.aggregate.Aggregator;
import io.tensorckpt.aggregate.Comparison;
import io.tensorckpt.aggregate.DiffAggregator;
import io.tensorckpt.aggregate.MultiDiffAggregator;
import io.tensorckpt.aggregate.StatsAggregator;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** The states that an earlier stage computes for a scan, such as a diff for a stats scan. */
final class SharedStats {
  private final Map<Object, List<StatsAggregator>> unassignedByTensor = new HashMap<>();
  private final Map<Object, Serializable> statesByKey = new HashMap<>();
  private boolean areChecksumsVerified;

  /** Asks for the state of {@code aggregator}, if a diff can compute it. */
  void request(@Nullable Aggregator<?> aggregator) {
    if (aggregator instanceof StatsAggregator stats && stats.supportsChunks()) {
      unassignedByTensor
          .computeIfAbsent(
              MultiDiffAggregator.getIdentityKey(stats.tensor()), key -> new ArrayList<>())
          .add(stats);
    }
  }

  boolean hasRequests() {
    return !unassignedByTensor.isEmpty();
  }

  /** Removes and returns the requests for the tensors that {@code diffs} read. */
  List<StatsAggregator> assignTo(List<DiffAggregator> diffs) {
    return diffs.stream()
        .flatMap(diff -> Stream.of(diff.base(), diff.loaded()))
        .map(tensor -> unassignedByTensor.remove(MultiDiffAggregator.getIdentityKey(tensor)))
        .filter(Objects::nonNull)
        .flatMap(List::stream)
        .toList();
  }

  /** Returns whether {@link #assignTo} has returned the request of {@code stats}. */
  boolean isAssigned(StatsAggregator stats) {
    return stats.supportsChunks()
        && !unassignedByTensor.containsKey(MultiDiffAggregator.getIdentityKey(stats.tensor()));
  }

  void putStates(List<StatsAggregator> aggregators, StatsAggregator.State... states) {
    for (int i = 0; i < states.length; i++) {
      statesByKey.put(getKey(aggregators.get(i).tensor()), states[i]);
    }
  }

  void putComparison(DiffAggregator diff, Comparison comparison) {
    statesByKey.put(getKey(diff), comparison);
  }

  /** Records that the stage verified the archive entries from which it computed its states. */
  void markChecksumsVerified() {
    areChecksumsVerified = true;
  }

  boolean areChecksumsVerified() {
    return areChecksumsVerified;
  }

  /** Returns the state that was computed for {@code supplier}'s aggregator, or null if none was. */
  @Nullable Serializable findState(Supplier<@Nullable Aggregator<?>> supplier) {
    Aggregator<?> aggregator = statesByKey.isEmpty() ? null : supplier.get();
    if (aggregator instanceof DiffAggregator diff) {
      return statesByKey.get(getKey(diff));
    }
    return aggregator instanceof StatsAggregator stats
        ? statesByKey.get(getKey(stats.tensor()))
        : null;
  }

  private static Object getKey(DiffAggregator diff) {
    return List.of(getKey(diff.loaded()), getKey(diff.base()));
  }

  /** The statistics by row depend on the tensor's name and shape. */
  private static Object getKey(TensorDescriptor tensor) {
    return List.of(MultiDiffAggregator.getIdentityKey(tensor), tensor.name(), tensor.shape());
  }
}
