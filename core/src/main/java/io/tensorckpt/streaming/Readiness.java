package io.tensorckpt.streaming;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.checkpoint.DiscoveryResult;
import io.tensorckpt.checkpoint.FileScanResult;
import io.tensorckpt.checkpoint.IntegrityChecks;
import io.tensorckpt.checkpoint.pair.Step;
import io.tensorckpt.checkpoint.pair.TrainingRun;
import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.option.Option;
import io.tensorckpt.option.ReadOptions;
import io.tensorckpt.scan.MicroBatchFiles;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.Consumer;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/** Decides which files of a growing directory a stream can emit now, and which it must wait for. */
final class Readiness {
  private final ReadOptions options;
  private final MicroBatchFiles batchFiles;
  private final Duration timeout;
  private final Consumer<String> warnings;

  /** The files that are still being written, and those of the steps after them. */
  private final Set<StoredFile> pendingFiles = new HashSet<>();

  private final List<String> pendingStepPaths = new ArrayList<>();

  /** The files that are skipped without blocking others. */
  private final Set<StoredFile> ignoredFiles = new HashSet<>();

  /**
   * @param warnings receives a message for each checkpoint that is skipped
   */
  Readiness(ReadOptions options, MicroBatchFiles batchFiles, Consumer<String> warnings) {
    this.options = options;
    this.batchFiles = batchFiles;
    this.warnings = warnings;
    timeout = Duration.ofSeconds(options.get(Option.PATIENCE));
  }

  DiscoveryResult selectReady(
      DiscoveryResult found, TemporaryNames temporaryNames, FileAccess access) {
    found.files().stream()
        .filter(batchFiles.isOld().negate())
        .filter(file -> temporaryNames.isTemporary(file.path()))
        .forEach(ignoredFiles::add);
    List<Checkpoint> candidates = new ArrayList<>();
    for (Checkpoint checkpoint : found.checkpoints()) {
      if (checkpoint.files().stream().anyMatch(ignoredFiles::contains)) {
        warnings.accept("Skipped until its temporary name is changed: " + checkpoint.path());
      } else if (batchFiles.isNew(checkpoint)) {
        candidates.add(checkpoint);
      }
    }
    classifyCheckpoints(candidates, access);
    if (options.get(Option.CONSECUTIVE)) {
      deferLaterSteps(found.withoutFiles(ignoredFiles::contains));
    }
    return removeUnreferencedFiles(
        found.withoutFiles(file -> pendingFiles.contains(file) || ignoredFiles.contains(file)));
  }

  /** Returns whether {@link #selectReady} deferred {@code checkpoint} to a later batch. */
  boolean isPending(Checkpoint checkpoint) {
    return checkpoint.files().stream().anyMatch(pendingFiles::contains);
  }

  /** Returns the deferred checkpoints, and then the deferred steps that have none yet. */
  List<String> listPendingPaths(DiscoveryResult found) {
    return Stream.concat(
            found.checkpoints().stream().filter(this::isPending).map(Checkpoint::path),
            pendingStepPaths.stream()
                .filter(step ->
                    found.checkpoints().stream()
                        .noneMatch(it -> isPending(it) && PathUtils.isWithin(it.path(), step))))
        .toList();
  }

  private void classifyCheckpoints(List<Checkpoint> checkpoints, FileAccess access) {
    List<Map<String, String>> problems = IntegrityChecks.checkTensors(checkpoints, access);
    for (int i = 0; i < checkpoints.size(); i++) {
      Checkpoint checkpoint = checkpoints.get(i);
      FileReadException failure = checkpoint.failure();
      if ((failure != null || checkpoint.isUnindexed() || !problems.get(i).isEmpty())
          && isWithinTimeout(checkpoint.files())) {
        pendingFiles.addAll(checkpoint.files());
      } else if (failure != null && options.onError().shouldFail(failure)) {
        // A failure would stop the stream permanently, because each restart repeats this batch.
        ignoredFiles.addAll(checkpoint.files());
        warnings.accept("Skipped until it can be read: " + failure.getMessage());
      }
    }
  }

  private void deferLaterSteps(DiscoveryResult run) {
    boolean isDeferred = false;
    for (Step step : TrainingRun.of(run).steps()) {
      boolean isIncomplete =
          (!step.missingFiles().isEmpty() && isWithinTimeout(step.files()))
              || step.files().stream().anyMatch(pendingFiles::contains);
      isDeferred =
          (isDeferred && !step.isFirst())
              || (isIncomplete && !step.files().stream().allMatch(batchFiles.isOld()));
      if (isIncomplete && isDeferred) {
        pendingStepPaths.add(step.path());
      }
      if (isDeferred) {
        step.files().stream().filter(batchFiles.isOld().negate()).forEach(pendingFiles::add);
      }
    }
  }

  /** A file that belongs to no checkpoint may be referenced by one that is not written yet. */
  private DiscoveryResult removeUnreferencedFiles(DiscoveryResult ready) {
    Set<String> completeDirectories =
        ready.checkpoints().stream().map(Checkpoint::directory).collect(Collectors.toSet());
    pendingFiles.forEach(file -> completeDirectories.remove(file.parentDirectory()));
    Set<StoredFile> unreferenced =
        ready.skippedFiles().stream()
            .map(FileScanResult::file)
            .filter(file ->
                !completeDirectories.contains(file.parentDirectory())
                    && !batchFiles.isOld().test(file)
                    && isWithinTimeout(List.of(file)))
            .collect(Collectors.toSet());
    return ready.withoutFiles(unreferenced::contains);
  }

  private boolean isWithinTimeout(List<StoredFile> files) {
    long cutoff = System.currentTimeMillis() - timeout.toMillis();
    return !timeout.isZero() && files.stream().anyMatch(file -> file.modificationTime() > cutoff);
  }
}
