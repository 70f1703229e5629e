package io.tensorckpt.checkpoint.pair;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.NavigableMap;
import java.util.Objects;
import java.util.Optional;
import java.util.TreeMap;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;

/**
 * The models in the last complete step of each series. They are the bases of the models whose names
 * fit no series, such as {@code latest.pt}, {@code final/} or {@code step40_final.pt}.
 */
final class LastSaves {
  /** A run's inputs have its architecture, but precede it or are unrelated to it. */
  private static final Pattern INPUT_NAME =
      Pattern.compile(
          "(?i)(?<![a-z])(init|base|pretrain|ref(erence)?(?![a-z])|teacher|orig|source)");

  record Save(Checkpoint model, Step step) {}

  /**
   * @param architecture a hash of the names and shapes of the matrices, or else of all weights
   * @param namePrefix the step's name before its number; null to match any name
   */
  private record Key(String run, long architecture, @Nullable String namePrefix) {}

  private final Map<Key, NavigableMap<Long, List<Save>>> savesByKey = new HashMap<>();

  /** By the path that a trainer gives the same file when it saves it in the run's directory. */
  private final Map<String, List<Save>> savesByFinalPath = new HashMap<>();

  void add(Step step) {
    String run = PathUtils.getParent(step.path());
    for (Checkpoint model : step.checkpoints()) {
      if (!step.isReadable() || model.isTrainingState()) {
        continue;
      }
      Save save = new Save(model, step);
      long architecture = hashArchitecture(model);
      addSave(new Key(run, architecture, null), save);
      findNamePrefix(step).ifPresent(prefix -> addSave(new Key(run, architecture, prefix), save));
      if (model.directory().equals(step.path())) {
        savesByFinalPath
            .computeIfAbsent(PathUtils.resolve(run, model.fileName()), key -> new ArrayList<>())
            .add(save);
      }
    }
  }

  private void addSave(Key key, Save save) {
    savesByKey
        .computeIfAbsent(key, absent -> new TreeMap<>())
        .computeIfAbsent(save.step.number(), absent -> new ArrayList<>())
        .add(save);
  }

  /** Returns the base of a model that belongs to no step. */
  Optional<Save> findBase(Checkpoint model) {
    if (model.failure() != null || model.isTrainingState()) {
      return Optional.empty();
    }
    List<Save> sameName =
        savesByFinalPath.getOrDefault(
            PathUtils.resolve(model.directory(), model.fileName()), List.of());
    if (sameName.size() == 1) {
      return Optional.of(sameName.get(0));
    }
    long architecture = hashArchitecture(model);
    return PathUtils.listAncestors(model.path())
        .takeWhile(run -> !INPUT_NAME.matcher(model.path().substring(run.length())).find())
        .map(run -> savesByKey.get(new Key(run, architecture, null)))
        .filter(Objects::nonNull)
        .findFirst()
        .flatMap(
            saves -> selectClosest(model, saves.values().stream().flatMap(List::stream).toList()));
  }

  /** Returns the base of a model in a step that is the only one of its series. */
  Optional<Save> findBase(Checkpoint model, Step step) {
    return findNamePrefix(step)
        .filter(prefix -> model.failure() == null && !model.isTrainingState())
        .map(prefix ->
            savesByKey.get(
                new Key(PathUtils.getParent(step.path()), hashArchitecture(model), prefix)))
        .map(saves -> saves.lowerEntry(step.number()))
        .flatMap(entry -> selectClosest(model, entry.getValue()));
  }

  /** Returns empty if the name also numbers something else, such as a seed. */
  private static Optional<String> findNamePrefix(Step step) {
    StepName name = StepName.of(PathUtils.getFileName(step.path()), true);
    return name.labels().contains(StepName.Label.OTHER) || name.findLabeledCounter() != 0
        ? Optional.empty()
        : Optional.of(name.text().split("\\d", 2)[0]);
  }

  /** Prefers the path with the longest common suffix, and then the later step. A tie gives none. */
  private static Optional<Save> selectClosest(Checkpoint model, List<Save> saves) {
    Comparator<Save> order =
        Comparator.<Save>comparingInt(it -> countCommonSuffix(model.path(), it.model.path()))
            .thenComparingLong(it -> it.step.number());
    return saves.stream()
        .max(order)
        .filter(best -> saves.stream().filter(it -> order.compare(it, best) == 0).count() == 1);
  }

  private static int countCommonSuffix(String first, String second) {
    int length = 0;
    while (length < Math.min(first.length(), second.length())
        && first.charAt(first.length() - 1 - length)
            == second.charAt(second.length() - 1 - length)) {
      length++;
    }
    return length;
  }

  private static long hashArchitecture(Checkpoint model) {
    List<TensorDescriptor> weights =
        model.tensors().stream().filter(it -> !it.isTrainingState()).toList();
    boolean hasMatrix = weights.stream().anyMatch(it -> it.shape().rank() > 1);
    return weights.stream()
        .filter(it -> it.shape().rank() > 1 || !hasMatrix)
        .mapToLong(
            it -> (long) it.name().hashCode() * (2L * Arrays.hashCode(it.shape().dims()) + 1))
        .sum();
  }
}
