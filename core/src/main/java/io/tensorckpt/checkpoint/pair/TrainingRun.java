package io.tensorckpt.checkpoint.pair;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.checkpoint.DiscoveryResult;
import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.io.Threads;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Collections;
import java.util.HashMap;
import java.util.HashSet;
import java.util.IdentityHashMap;
import java.util.Iterator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.SortedMap;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/** Finds the training runs under a path, and pairs each step with the step before it. */
public final class TrainingRun {
  /** A step's directory without files, and the step after it, if there is one. */
  public record EmptyStep(Step step, @Nullable Step next) {}

  private final List<Series> allSeries;
  private final Map<String, Step> stepsByPath = new HashMap<>();
  private final List<Pair> pairs = new ArrayList<>();
  private final List<Step> steps = new ArrayList<>();
  private final List<Step> supersededSteps = new ArrayList<>();
  private final String root;

  private final LastSaves lastSaves = new LastSaves();

  /** The files in or below each directory of the run. */
  private final Map<String, List<StoredFile>> files = new HashMap<>();

  private final Map<String, Set<String>> children = new HashMap<>();

  /** The files of each checkpoint that has no tensors, such as a saved empty state dict. */
  private final Map<String, List<StoredFile>> tensorlessFilesByPath = new HashMap<>();

  public static TrainingRun of(DiscoveryResult run) {
    return new TrainingRun(run);
  }

  public List<Pair> pairs() {
    return pairs;
  }

  /** Returns the steps, grouped by series and in ascending order within each. */
  public List<Step> steps() {
    return steps;
  }

  /** Returns the steps that no future step would be compared with. */
  public List<Step> supersededSteps() {
    return supersededSteps;
  }

  private TrainingRun(DiscoveryResult run) {
    root = run.root();
    for (StoredFile file : run.files()) {
      PathUtils.listAncestors(file.path())
          .takeWhile(directory -> directory.length() > root.length())
          .forEach(directory -> {
            files.computeIfAbsent(directory, key -> new ArrayList<>()).add(file);
            children
                .computeIfAbsent(PathUtils.getParent(directory), key -> new HashSet<>())
                .add(PathUtils.getFileName(directory));
          });
    }
    Map<String, Checkpoint> checkpointsByPath = Pairing.indexByRelativePath(run);
    for (Checkpoint each : run.checkpoints()) {
      if (each.tensors().isEmpty() && each.failure() == null && !each.fileName().isEmpty()) {
        tensorlessFilesByPath.put(each.path(), each.files());
        children.computeIfAbsent(each.directory(), key -> new HashSet<>()).add(each.fileName());
      }
    }
    allSeries = SeriesFinder.findSeries(root, checkpointsByPath, children);
    Set<Checkpoint> inSeries = Collections.newSetFromMap(new IdentityHashMap<>());
    for (Series series : allSeries) {
      series.steps().values().forEach(step -> inSeries.addAll(step.values()));
      pairConsecutiveSteps(series);
    }
    pairs.replaceAll(this::addPredecessor);
    checkpointsByPath.values().stream()
        .filter(checkpoint -> !inSeries.contains(checkpoint))
        .forEach(model ->
            pairs.add(
                new Pair(
                    model, lastSaves.findBase(model).map(LastSaves.Save::model).orElse(null))));
  }

  /** Pairs a step such as {@code step40_final.pt} with the last earlier step of another series. */
  private Pair addPredecessor(Pair pair) {
    Checkpoint model = pair.loaded();
    Step step = pair.step();
    return model == null || step == null || !step.isFirst()
        ? pair
        : lastSaves
            .findBase(model, step)
            .map(save -> new Pair(model, save.model(), step, save.step().number()))
            .orElse(pair);
  }

  /**
   * Lists each run's directory for steps without files, which discovery does not see.
   *
   * @param isGrowing whether to omit those before the first step and after the last, which a
   *     trainer may be deleting or writing
   */
  public List<EmptyStep> findEmptySteps(FileAccess access, boolean isGrowing) {
    return access
        .threads()
        .map(
            Threads.MAX_CONCURRENT_REQUESTS,
            allSeries,
            series -> {
              try {
                return findEmptySteps(series, access, isGrowing);
              } catch (IOException e) {
                throw FileReadException.of(series.directory(), e);
              }
            })
        .stream()
        .flatMap(List::stream)
        .toList();
  }

  private List<EmptyStep> findEmptySteps(Series series, FileAccess access, boolean isGrowing)
      throws IOException {
    StepName first = series.steps().firstKey();
    if (!files.containsKey(PathUtils.resolve(series.directory(), first.text()))) {
      return List.of();
    }
    int counter = series.findStepCounter();
    List<EmptyStep> found = new ArrayList<>();
    for (String child : access.listSubdirectoryNames(series.directory())) {
      StepName name = StepName.of(child, series.hasMetrics());
      if (!name.pattern().equals(first.pattern()) || series.steps().containsKey(name)) {
        continue;
      }
      String path = PathUtils.resolve(series.directory(), child);
      SortedMap<StepName, ?> later = series.steps().tailMap(name);
      if ((!isGrowing || (!later.isEmpty() && StepName.compare(first, name) < 0))
          && access.findFiles(path, subdirectory -> true).filter(List::isEmpty).isPresent()) {
        long number = name.counters().get(counter).longValue();
        found.add(
            new EmptyStep(
                new Step(
                    number, path, false, List.of(), List.of(), List.of(StepFiles.WEIGHTS), false),
                later.isEmpty()
                    ? null
                    : stepsByPath.get(
                        PathUtils.resolve(series.directory(), later.firstKey().text()))));
      }
    }
    return List.copyOf(found);
  }

  private List<Step> buildSteps(Series series) {
    Set<String> stateFileNames =
        series.steps().values().stream()
            .flatMap(step -> step.values().stream())
            .filter(Checkpoint::isTrainingState)
            .map(it -> StepFiles.normalizeName(it.fileName()))
            .collect(Collectors.toSet());
    List<Map<String, String>> parts = new ArrayList<>();
    series
        .steps()
        .forEach((name, checkpoints) -> {
          String path = PathUtils.resolve(series.directory(), name.text());
          List<StoredFile> stepFiles = files.get(path);
          parts.add(
              stepFiles == null
                  ? Map.of()
                  : StepFiles.listRequiredEntries(
                      path, stepFiles, checkpoints.values(), stateFileNames));
        });
    Iterator<List<String>> missingFiles = StepFiles.findMissingEntries(parts).iterator();
    int counter = series.findStepCounter();
    List<Step> steps = new ArrayList<>();
    for (Map.Entry<StepName, Map<String, Checkpoint>> step : series.steps().entrySet()) {
      String path = PathUtils.resolve(series.directory(), step.getKey().text());
      long number = step.getKey().counters().get(counter).longValue();
      Collection<Checkpoint> stepCheckpoints = step.getValue().values();
      List<StoredFile> stepFiles =
          files.getOrDefault(
              path, stepCheckpoints.stream().flatMap(it -> it.files().stream()).toList());
      List<String> stepMissingFiles = missingFiles.next();
      if (stepCheckpoints.isEmpty() && tensorlessFilesByPath.containsKey(path)) {
        stepFiles = tensorlessFilesByPath.get(path);
        stepMissingFiles = List.of(StepFiles.WEIGHTS);
      }
      boolean isReadable =
          !stepCheckpoints.isEmpty()
              && stepCheckpoints.stream().allMatch(it -> it.failure() == null);
      steps.add(
          new Step(
              number,
              path,
              steps.isEmpty(),
              List.copyOf(stepCheckpoints),
              stepFiles,
              stepMissingFiles,
              isReadable));
    }
    return steps;
  }

  /**
   * Masks the number in a subdirectory that repeats it, such as DeepSpeed's {@code global_step10/}.
   */
  private static Map<String, Checkpoint> maskStepNumber(
      Map<String, Checkpoint> checkpointsByPath, long number) {
    Pattern repeatedNumber = Pattern.compile("(?i)(step[=_-]?)0*" + number + "/");
    Map<String, Checkpoint> masked = new LinkedHashMap<>();
    checkpointsByPath.forEach((path, checkpoint) ->
        masked.put(repeatedNumber.matcher(path).replaceAll("$1*/"), checkpoint));
    return masked;
  }

  private void pairConsecutiveSteps(Series series) {
    List<Step> steps = buildSteps(series);
    this.steps.addAll(steps);
    steps.forEach(step -> stepsByPath.put(step.path(), step));
    int lastCompleteIndex =
        IntStream.range(0, steps.size())
            .filter(i -> steps.get(i).isReadable() && steps.get(i).missingFiles().isEmpty())
            .max()
            .orElse(0);
    supersededSteps.addAll(steps.subList(0, lastCompleteIndex));
    lastSaves.add(steps.get(lastCompleteIndex));
    IdentityHashMap<Checkpoint, Long> stepNumbers = new IdentityHashMap<>();
    Iterator<Step> next = steps.iterator();
    Map<String, Checkpoint> previous = null;
    for (Map.Entry<StepName, Map<String, Checkpoint>> entry : series.steps().entrySet()) {
      Step step = next.next();
      entry.getValue().values().forEach(each -> stepNumbers.put(each, step.number()));
      Map<String, Checkpoint> current = maskStepNumber(entry.getValue(), step.number());
      Map<String, Checkpoint> earlier = previous == null ? Map.of() : previous;
      int pairCountBefore = pairs.size();
      for (Pair pair : Pairing.pairByRelativePath(current, earlier)) {
        if (previous != null
            || steps.size() == 1
            || (pair.loaded() != null && pair.loaded().failure() != null)) {
          pairs.add(new Pair(pair.loaded(), pair.base(), step, stepNumbers.get(pair.base())));
        }
      }
      if (pairs.size() == pairCountBefore && !step.missingFiles().isEmpty()) {
        pairs.add(new Pair(null, null, step, null));
      }
      // The next step skips a corrupt checkpoint, and is compared with the last readable one.
      Map<String, Checkpoint> readable = new LinkedHashMap<>(current);
      readable.replaceAll((relativePath, each) ->
          each.failure() == null ? each : earlier.getOrDefault(relativePath, each));
      readable.values().removeIf(each -> each.failure() != null);
      previous = readable.isEmpty() ? earlier : readable;
    }
  }
}
