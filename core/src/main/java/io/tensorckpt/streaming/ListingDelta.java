package io.tensorckpt.streaming;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.checkpoint.DiscoveryResult;
import io.tensorckpt.checkpoint.pair.TrainingRun;
import io.tensorckpt.exec.Executor;
import io.tensorckpt.io.HubPaths;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.option.Option;
import io.tensorckpt.option.ReadOptions;
import io.tensorckpt.scan.CheckpointFinder;
import io.tensorckpt.scan.MicroBatchFiles;
import io.tensorckpt.scan.RunPlanner;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Consumer;
import java.util.function.Predicate;
import java.util.stream.Collectors;

/**
 * One listing of a stream's paths, compared with the offset before it.
 *
 * @param ready the complete checkpoints, new or of the context, and their sidecars
 * @param newCheckpoints those of them that no earlier batch emitted
 * @param hasNewFiles whether {@code ready} has a file that no earlier batch emitted
 * @param seen see {@link StreamOffset}, as for the next two
 * @param pendingPaths the checkpoints and steps that wait for a later batch
 * @param deletedCheckpoints the entry files of the pending checkpoints that no longer exist
 * @param backlog the complete checkpoints that are left for later batches
 */
record ListingDelta(
    DiscoveryResult ready,
    List<Checkpoint> newCheckpoints,
    boolean hasNewFiles,
    Set<String> seen,
    Set<String> context,
    Map<String, String> pendingCheckpoints,
    List<String> pendingPaths,
    Map<String, String> deletedCheckpoints,
    Backlog backlog) {

  /**
   * Lists the paths, and reads the headers of the new files.
   *
   * @param expectedCheckpoints the entry files of the checkpoints that were listed but not read
   * @param backlog that of the previous listing; unless it is empty, other new files are ignored
   * @param warnings receives a message for everything that is skipped
   */
  static ListingDelta compute(
      StreamOffset start,
      Map<String, String> expectedCheckpoints,
      Backlog backlog,
      ReadOptions options,
      Executor executor,
      Consumer<String> warnings) {
    Predicate<StoredFile> isOld = FileIds.matchIds(start.seen());
    Predicate<StoredFile> isContext = FileIds.matchIds(start.context());
    Map<String, StoredFile> listedFiles = new ConcurrentHashMap<>();
    Backlog laterBatches = backlog.skipBatch(options);
    Predicate<StoredFile> isInBatch = backlog.matchNextBatch(laterBatches);
    MicroBatchFiles batchFiles =
        new MicroBatchFiles(
            file -> {
              listedFiles.put(file.getOutermostFile().path(), file.getOutermostFile());
              return isOld.test(file) ? isContext.test(file) : isInBatch.test(file);
            },
            isOld);
    CheckpointFinder finder =
        RunPlanner.includeHistory(new CheckpointFinder(executor, options, batchFiles));
    DiscoveryResult found = finder.findStored(finder.getOptions().loaded(), path -> true);
    Readiness readiness = new Readiness(options, batchFiles, warnings);
    DiscoveryResult ready =
        readiness.selectReady(
            found, new TemporaryNames(found.root(), listedFiles.keySet()), executor.access());

    // The steps that modifiedAfter excludes join the first batch that needs them as its history.
    Predicate<StoredFile> isHistory =
        isOld.negate().and(file -> file.modificationTime() <= options.loaded().modifiedAfter());
    DiscoveryResult selected = ready.withoutFiles(isHistory);
    if (selected.checkpoints().stream().noneMatch(batchFiles::isNew)) {
      ready = selected;
    }
    Backlog excess = Backlog.findExcess(selected, batchFiles, options);
    ready = ready.withoutFiles(excess.matchFiles());

    Set<String> seen =
        new HashSet<>(FileIds.computeIds(listedFiles.values().stream().filter(isOld).toList()));
    boolean hasNewFiles = seen.addAll(FileIds.computeIds(ready.files()));
    Set<String> context = start.context();
    if (hasNewFiles && options.get(Option.CONSECUTIVE)) {
      context = computeContext(ready);
      if (listedFiles.values().stream().filter(isContext).count() < start.context().size()) {
        warnings.accept(
            "Files of the last step that was read under "
                + found.root()
                + " were deleted or rewritten, so the next step may have no base."
                + " Poll more often, or keep more steps");
      }
    }
    Set<String> expectedPaths = new HashSet<>(expectedCheckpoints.values());
    List<String> newFilePaths =
        listedFiles.values().stream()
            .filter(file -> !isOld.test(file) && !expectedPaths.contains(file.path()))
            .map(file -> HubPaths.removeCommit(file.path()))
            .toList();
    Map<String, String> deleted = findDeleted(expectedCheckpoints, listedFiles.keySet());
    deleted
        .values()
        .removeIf(oldPath ->
            newFilePaths.stream()
                .anyMatch(it -> TemporaryNames.isFinalPath(HubPaths.removeCommit(oldPath), it)));
    List<String> pendingPaths = readiness.listPendingPaths(found);
    Map<String, String> pending = new HashMap<>(expectedCheckpoints);
    pending
        .values()
        .removeIf(path -> {
          StoredFile entryFile = listedFiles.get(path);
          return entryFile == null || isInBatch.test(entryFile);
        });
    pending.putAll(excess.getEntryFiles());
    pending.putAll(indexModels(found.checkpoints().stream().filter(readiness::isPending).toList()));
    return new ListingDelta(
        ready,
        ready.withoutFiles(isHistory).checkpoints().stream().filter(batchFiles::isNew).toList(),
        hasNewFiles,
        seen,
        context,
        pending,
        pendingPaths,
        deleted,
        // A step that has become incomplete blocks later steps, which only a full poll can tell.
        options.get(Option.CONSECUTIVE) && !backlog.isEmpty() && !pendingPaths.isEmpty()
            ? excess
            : excess.append(laterBatches));
  }

  private static Set<String> computeContext(DiscoveryResult ready) {
    Set<String> context = new HashSet<>(FileIds.computeIds(ready.files()));
    TrainingRun.of(ready)
        .supersededSteps()
        .forEach(step -> context.removeAll(FileIds.computeIds(step.files())));
    return context;
  }

  /** Returns the entries of {@code entryFiles} whose file is not in {@code listedPaths}. */
  static Map<String, String> findDeleted(Map<String, String> entryFiles, Set<String> listedPaths) {
    Set<String> existingPaths =
        listedPaths.stream().map(HubPaths::removeCommit).collect(Collectors.toSet());
    Map<String, String> deleted = new HashMap<>(entryFiles);
    deleted.values().removeIf(path -> existingPaths.contains(HubPaths.removeCommit(path)));
    return deleted;
  }

  /** Returns the path of each checkpoint's entry file, by the checkpoint's path. */
  static Map<String, String> indexEntryFiles(List<Checkpoint> checkpoints) {
    Map<String, String> entryFiles = new HashMap<>();
    checkpoints.forEach(
        it -> entryFiles.put(it.path(), it.files().get(0).getOutermostFile().path()));
    return entryFiles;
  }

  /** Does the same without training state, which trainers may delete from a step that they keep. */
  static Map<String, String> indexModels(List<Checkpoint> checkpoints) {
    return indexEntryFiles(checkpoints.stream().filter(it -> !it.isTrainingState()).toList());
  }
}
