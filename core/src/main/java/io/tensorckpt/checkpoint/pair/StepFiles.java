package io.tensorckpt.checkpoint.pair;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.checkpoint.TrainerFileNames;
import io.tensorckpt.io.StoredFile;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.function.Consumer;
import java.util.regex.Pattern;

/** Finds the weights, configs and training state that are missing from a step. */
final class StepFiles {
  static final String WEIGHTS = "the weights";
  private static final Pattern REQUIRED_CONFIG =
      Pattern.compile("((adapter_)?config|trainer_state)\\.json");

  private StepFiles() {}

  /** Replaces each number in {@code name} with 0, so that it is the same in each step. */
  static String normalizeName(String name) {
    return name.replaceAll("\\d+", "0");
  }

  /**
   * Returns the required entries of a step's directory: each relative path by its normalized name.
   *
   * @param stateFileNames the normalized names of the files that hold training state in any step
   */
  static Map<String, String> listRequiredEntries(
      String directory,
      List<StoredFile> files,
      Collection<Checkpoint> checkpoints,
      Set<String> stateFileNames) {
    Map<String, String> entries = new TreeMap<>();
    Consumer<String> add =
        path -> {
          String name = path.substring(Math.min(path.length(), directory.length() + 1));
          entries.putIfAbsent(normalizeName(name), name);
        };
    files.stream()
        .filter(file ->
            REQUIRED_CONFIG.matcher(file.name()).matches()
                || TrainerFileNames.isStateFile(file.name())
                || stateFileNames.contains(normalizeName(file.name())))
        .forEach(file -> add.accept(file.path()));
    for (Checkpoint each : checkpoints) {
      if (!each.isTrainingState()) {
        // A run may change its format or its shards.
        entries.put(WEIGHTS, WEIGHTS);
        if (each.directory().length() > directory.length()) {
          add.accept(each.directory());
        }
      }
    }
    return entries;
  }

  /**
   * Returns, for each step, the missing entries that at least half of the other steps have. An
   * entry that no earlier step has is required only if all other steps have it.
   */
  static List<List<String>> findMissingEntries(List<Map<String, String>> steps) {
    Map<String, Integer> counts = new TreeMap<>();
    Map<String, String> names = new HashMap<>();
    steps.forEach(step -> step.keySet().forEach(entry -> counts.merge(entry, 1, Integer::sum)));
    steps.forEach(step -> step.forEach(names::putIfAbsent));
    int otherStepCount = steps.size() - 1;
    Set<String> earlierEntries = new HashSet<>();
    List<List<String>> missingByStep = new ArrayList<>();
    for (Map<String, String> step : steps) {
      List<String> missing = new ArrayList<>();
      counts.forEach((entry, count) -> {
        if (!step.containsKey(entry)
            && (earlierEntries.contains(entry)
                ? 2 * count >= otherStepCount
                : count == otherStepCount && otherStepCount > 1)) {
          missing.add(names.getOrDefault(entry, entry));
        }
      });
      missingByStep.add(missing);
      earlierEntries.addAll(step.keySet());
    }
    return missingByStep;
  }
}
