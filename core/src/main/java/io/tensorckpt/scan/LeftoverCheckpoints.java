package io.tensorckpt.scan;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.checkpoint.pair.Pair;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import java.util.function.Function;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** Handles the unpaired checkpoints of a diff that do not show a difference between the models. */
final class LeftoverCheckpoints {
  private LeftoverCheckpoints() {}

  /**
   * Pairs another format's copy of a paired model as that model is paired, and marks training state
   * if the other side has none.
   */
  static List<RunPlanner.StepPair> resolve(List<Pair> pairs) {
    Map<String, List<Pair>> pairsByLoadedDirectory = groupCompletePairs(pairs, Pair::loaded);
    Map<String, List<Pair>> pairsByBaseDirectory = groupCompletePairs(pairs, Pair::base);
    boolean isStateOnOneSide =
        hasTrainingState(pairs.stream().map(Pair::loaded))
            != hasTrainingState(pairs.stream().map(Pair::base));
    List<RunPlanner.StepPair> resolved = new ArrayList<>();
    for (Pair pair : pairs) {
      Checkpoint loaded = pair.loaded();
      Checkpoint base = pair.base();
      if (loaded == null && base != null) {
        loaded =
            findOriginal(base, pairsByBaseDirectory, Pair::base).map(Pair::loaded).orElse(null);
      } else if (loaded != null && base == null) {
        base =
            findOriginal(loaded, pairsByLoadedDirectory, Pair::loaded).map(Pair::base).orElse(null);
      }
      boolean isUnpairedState =
          (loaded == null || base == null)
              && isStateOnOneSide
              && hasTrainingState(Stream.of(loaded, base));
      resolved.add(
          new RunPlanner.StepPair(
              new Pair(loaded, base, null, null),
              null,
              isUnpairedState ? CheckpointPair.Caveat.STATE_ON_ONE_SIDE : null));
    }
    return resolved;
  }

  private static boolean hasTrainingState(Stream<@Nullable Checkpoint> checkpoints) {
    return checkpoints.anyMatch(it -> it != null && it.isTrainingState() && it.failure() == null);
  }

  private static Map<String, List<Pair>> groupCompletePairs(
      List<Pair> pairs, Function<Pair, @Nullable Checkpoint> side) {
    return pairs.stream()
        .filter(it -> it.loaded() != null && it.base() != null)
        .collect(Collectors.groupingBy(it -> Objects.requireNonNull(side.apply(it)).directory()));
  }

  /** Returns the only pair of the directory, if {@code copy} holds its model in another format. */
  private static Optional<Pair> findOriginal(
      Checkpoint copy,
      Map<String, List<Pair>> pairsByDirectory,
      Function<Pair, @Nullable Checkpoint> side) {
    List<Pair> candidates = pairsByDirectory.getOrDefault(copy.directory(), List.of());
    if (candidates.size() != 1 || copy.isTrainingState()) {
      return Optional.empty();
    }
    Checkpoint original = Objects.requireNonNull(side.apply(candidates.get(0)));
    Set<String> names =
        original.tensors().stream().map(TensorDescriptor::name).collect(Collectors.toSet());
    long sharedCount = copy.tensors().stream().filter(it -> names.contains(it.name())).count();
    return !copy.format().equals(original.format())
            && 2 * sharedCount > Math.max(names.size(), copy.tensors().size())
        ? Optional.of(candidates.get(0))
        : Optional.empty();
  }
}
