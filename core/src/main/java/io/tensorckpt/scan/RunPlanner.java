package io.tensorckpt.scan;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.checkpoint.DiscoveryResult;
import io.tensorckpt.checkpoint.pair.Pair;
import io.tensorckpt.checkpoint.pair.Pairing;
import io.tensorckpt.checkpoint.pair.Step;
import io.tensorckpt.checkpoint.pair.TrainingRun;
import io.tensorckpt.finding.Finding;
import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.io.Threads;
import io.tensorckpt.option.InputOptions;
import io.tensorckpt.option.OnError;
import io.tensorckpt.option.Option;
import io.tensorckpt.option.ReadOptions;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** Pairs each selected step of a run with the previous one, and the first with the option base. */
public final class RunPlanner {
  /**
   * Two checkpoints, or one without a counterpart.
   *
   * @param step null outside a run
   * @param reason why a checkpoint has no counterpart; null if it has one, or no reason is known
   */
  record StepPair(Pair pair, @Nullable StepInfo step, CheckpointPair.@Nullable Caveat reason) {}

  private final ReadOptions options;
  private final CheckpointFinder finder;
  private final Map<String, StepSidecars> sidecarsByStep = new HashMap<>();
  private final Map<String, List<Finding>> findingsByStep = new HashMap<>();

  private RunPlanner(ReadOptions options, CheckpointFinder finder) {
    this.options = options;
    this.finder = finder;
  }

  static List<StepPair> pairSteps(
      ReadOptions options, CheckpointFinder finder, boolean readsTrainerLogs) {
    return new RunPlanner(options, finder).planPairs(readsTrainerLogs);
  }

  /** Returns a finder of the steps that {@code modifiedAfter} excludes, if it is set. */
  public static Optional<CheckpointFinder> createHistoryFinder(CheckpointFinder finder) {
    if (!excludesHistory(finder)) {
      return Optional.empty();
    }
    return Optional.of(
        createFinder(finder, finder.getOptions().loaded().modifiedAfter() + 1, OnError.ROW));
  }

  /**
   * Returns a finder of the files before {@code modifiedBefore}, whatever {@code modifiedAfter} is.
   */
  private static CheckpointFinder createFinder(
      CheckpointFinder finder, long modifiedBefore, OnError onError) {
    ReadOptions options = finder.getOptions();
    InputOptions input = options.loaded().withTimeRange(Long.MIN_VALUE, modifiedBefore);
    return new CheckpointFinder(
        finder.getExecutor(),
        new ReadOptions(options.values(), input, options.base(), onError, options.defaults()),
        finder.getBatchFiles());
  }

  /** Returns a finder that includes the steps that {@code modifiedAfter} excludes from a run. */
  public static CheckpointFinder includeHistory(CheckpointFinder finder) {
    ReadOptions options = finder.getOptions();
    return excludesHistory(finder)
        ? createFinder(finder, options.loaded().modifiedBefore(), options.onError())
        : finder;
  }

  private static boolean excludesHistory(CheckpointFinder finder) {
    return finder.getOptions().loaded().modifiedAfter() != Long.MIN_VALUE
        && finder.getOptions().get(Option.CONSECUTIVE);
  }

  private static boolean isStream(CheckpointFinder finder) {
    return !finder.getBatchFiles().equals(MicroBatchFiles.ALL);
  }

  private List<StepPair> planPairs(boolean readsTrainerLogs) {
    CheckpointFinder allSteps = includeHistory(finder);
    TrainingRun run = TrainingRun.of(allSteps.findAll(allSteps.getOptions().loaded()));
    List<Pair> pairs = new ArrayList<>(run.pairs());
    MissingBases missingBases = new MissingBases(run.steps(), pairs, finder.getBatchFiles());
    // A step that has a base, or had one, is not where the run started.
    Set<String> continuedPaths = listStepPaths(pairs.stream().filter(it -> it.base() != null));
    Set<String> pairedPaths = listStepPaths(pairs.stream());
    List<Step> initialSteps = new ArrayList<>();
    for (Step step : run.steps()) {
      if (!missingBases.isBaseDeleted(step)) {
        if (step.isFirst() && !continuedPaths.contains(step.path())) {
          initialSteps.add(step);
        }
      } else if (!pairedPaths.contains(step.path())) {
        step.checkpoints().forEach(it -> pairs.add(new Pair(it, null, step, null)));
      }
    }
    InputOptions base = options.base();
    if (base != null) {
      addInitialPairs(initialSteps, base, pairs);
    }
    pairs.removeIf(pair -> !isSelected(pair));
    for (TrainingRun.EmptyStep empty : run.findEmptySteps(finder.getAccess(), isStream(finder))) {
      if (empty.next() == null || isSelected(empty.next().files())) {
        pairs.add(new Pair(null, null, empty.step(), null));
      }
    }
    if (readsTrainerLogs) {
      checkSidecars(run.steps(), pairs);
    }
    return pairs.stream()
        .map(pair -> new StepPair(pair, createStepInfo(pair), missingBases.findReason(pair)))
        .toList();
  }

  private static Set<String> listStepPaths(Stream<Pair> pairs) {
    return pairs
        .map(Pair::step)
        .filter(Objects::nonNull)
        .map(Step::path)
        .collect(Collectors.toSet());
  }

  private void addInitialPairs(List<Step> initialSteps, InputOptions baseInput, List<Pair> pairs) {
    List<Pair> initialPairs = new ArrayList<>();
    for (Step step : initialSteps) {
      List<Checkpoint> models =
          step.checkpoints().stream().filter(it -> !it.isTrainingState()).toList();
      if (models.isEmpty() || !isSelected(step.files())) {
        continue;
      }
      DiscoveryResult base = finder.findAll(baseInput);
      base =
          base.withCheckpoints(
              base.checkpoints().stream().filter(it -> !it.isTrainingState()).toList());
      DiscoveryResult loaded =
          finder.mergeAdapters(
              new DiscoveryResult(step.path(), models, List.of()), options.loaded(), base);
      List<Pair> matches =
          Pairing.pair(loaded, base, Pairing.createSharedNameFilter(base)).stream()
              .filter(pair -> pair.loaded() != null && pair.base() != null)
              .toList();
      if (matches.isEmpty()) {
        throw new IllegalArgumentException(
            "no model in the option base matches the first step, " + step.path());
      }
      matches.forEach(pair -> initialPairs.add(new Pair(pair.loaded(), pair.base(), step, null)));
    }
    Set<String> pairedPaths =
        initialPairs.stream()
            .map(pair -> Objects.requireNonNull(pair.loaded()).path())
            .collect(Collectors.toSet());
    pairs.removeIf(pair -> pair.loaded() != null && pairedPaths.contains(pair.loaded().path()));
    pairs.addAll(0, initialPairs);
  }

  private boolean isSelected(Pair pair) {
    return pair.loaded() != null
        ? pair.loaded().files().isEmpty() || isSelected(pair.loaded().files())
        : pair.step() != null && isSelected(pair.step().files());
  }

  private boolean isSelected(List<StoredFile> files) {
    return files.stream()
        .anyMatch(file ->
            file.modificationTime() > options.loaded().modifiedAfter()
                && !finder.getBatchFiles().isOld().test(file));
  }

  /** Reads the sidecars of the steps of {@code pairs}, and of the step before each. */
  private void checkSidecars(List<Step> steps, List<Pair> pairs) {
    Set<String> pairedPaths = listStepPaths(pairs.stream());
    List<Step> requiredSteps =
        IntStream.range(0, steps.size())
            .filter(i ->
                pairedPaths.contains(steps.get(i).path())
                    || (i + 1 < steps.size() && pairedPaths.contains(steps.get(i + 1).path())))
            .mapToObj(steps::get)
            .toList();
    FileAccess access = finder.getAccess();
    List<StepSidecars> results =
        new ArrayList<>(
            access
                .threads()
                .map(
                    Threads.MAX_CONCURRENT_REQUESTS,
                    requiredSteps,
                    step -> StepSidecars.read(step, access)));
    for (int i = requiredSteps.size() - 1; i > 0; i--) {
      Step step = requiredSteps.get(i);
      String previousRun = PathUtils.getParent(requiredSteps.get(i - 1).path());
      if (!step.isFirst() && PathUtils.getParent(step.path()).equals(previousRun)) {
        results.set(i - 1, results.get(i - 1).discardRecovered(results.get(i)));
      }
    }
    StepSidecars previous = StepSidecars.NONE;
    List<Finding> pendingFindings = new ArrayList<>();
    for (int i = 0; i < requiredSteps.size(); i++) {
      Step step = requiredSteps.get(i);
      StepSidecars sidecars = results.get(i);
      previous = step.isFirst() ? StepSidecars.NONE : previous;
      if (isSelected(step.files())) {
        pendingFindings.addAll(sidecars.listFindings(step, previous));
      }
      if (pairedPaths.contains(step.path())) {
        sidecarsByStep.put(step.path(), sidecars);
        findingsByStep.put(step.path(), List.copyOf(pendingFindings));
        pendingFindings.clear();
      }
      previous = sidecars.lastEntry().loss() == null ? previous : sidecars;
    }
  }

  private @Nullable StepInfo createStepInfo(Pair pair) {
    Step step = pair.step();
    return step == null
        ? null
        : new StepInfo(
            PathUtils.getParent(step.path()),
            step.number(),
            pair.baseStep(),
            step.path(),
            step.missingFiles().isEmpty() ? null : String.join(", ", step.missingFiles()),
            sidecarsByStep.getOrDefault(step.path(), StepSidecars.NONE).lastEntry(),
            findingsByStep.getOrDefault(step.path(), List.of()));
  }
}
