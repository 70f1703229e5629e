package io.tensorckpt.streaming;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.checkpoint.DiscoveryResult;
import io.tensorckpt.checkpoint.FileScanResult;
import io.tensorckpt.checkpoint.pair.Step;
import io.tensorckpt.checkpoint.pair.TrainingRun;
import io.tensorckpt.format.ConfigFiles;
import io.tensorckpt.io.HubPaths;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.option.Option;
import io.tensorckpt.option.ReadOptions;
import io.tensorckpt.scan.MicroBatchFiles;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.Predicate;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/**
 * The complete checkpoints that did not fit in a batch. Until it is empty, a poll opens only the
 * files of its next batch, so a long backlog costs each header one more read.
 */
public final class Backlog {
  static final Backlog EMPTY = new Backlog(List.of());

  /**
   * Files that are emitted in one batch: a step, a model's directory or a single checkpoint.
   *
   * @param entryFiles see {@link StreamOffset#pendingCheckpoints}
   * @param fileCount the number of the checkpoints' files, which excludes sidecars
   */
  private record Group(
      List<StoredFile> files,
      Map<String, String> entryFiles,
      int checkpointCount,
      int fileCount,
      long bytes) {
    static Group of(List<Checkpoint> checkpoints, List<StoredFile> otherFiles) {
      List<StoredFile> files = checkpoints.stream().flatMap(it -> it.files().stream()).toList();
      return new Group(
          Stream.concat(files.stream(), otherFiles.stream()).toList(),
          ListingDelta.indexModels(checkpoints),
          checkpoints.size(),
          files.size(),
          files.stream().mapToLong(StoredFile::length).sum());
    }

    long getModificationTime() {
      return streamFiles().mapToLong(StoredFile::modificationTime).max().orElse(0);
    }

    /** Returns the files as the listing has them, with an archive instead of its members. */
    Stream<StoredFile> streamFiles() {
      return files.stream().map(StoredFile::getOutermostFile);
    }
  }

  private final List<Group> groups;

  private Backlog(List<Group> groups) {
    this.groups = groups;
  }

  /** Returns the new checkpoints of {@code ready} that are beyond the limits of one batch. */
  static Backlog findExcess(DiscoveryResult ready, MicroBatchFiles files, ReadOptions options) {
    if (options.find(Option.MAX_FILES_PER_TRIGGER).isEmpty()
        && options.find(Option.MAX_BYTES_PER_TRIGGER).isEmpty()) {
      return EMPTY;
    }
    List<Group> groups = new ArrayList<>();
    Set<StoredFile> stepFiles = new HashSet<>();
    if (options.get(Option.CONSECUTIVE)) {
      for (Step step : TrainingRun.of(ready).steps()) {
        List<Checkpoint> checkpoints = step.checkpoints().stream().filter(files::isNew).toList();
        stepFiles.addAll(step.files());
        if (!checkpoints.isEmpty()) {
          groups.add(
              Group.of(checkpoints, step.files().stream().filter(files.isOld().negate()).toList()));
        }
      }
    }
    groups.addAll(groupByDirectory(ready.withoutFiles(files.isOld().or(stepFiles::contains))));
    return new Backlog(groups).skipBatch(options);
  }

  /** Returns the groups, oldest first. A directory with a config or with one model is one group. */
  private static List<Group> groupByDirectory(DiscoveryResult found) {
    Map<String, List<Checkpoint>> checkpointsByDirectory =
        found.checkpoints().stream()
            .collect(
                Collectors.groupingBy(
                    Checkpoint::directory, LinkedHashMap::new, Collectors.toList()));
    Map<String, List<StoredFile>> sidecarsByDirectory = new HashMap<>();
    for (FileScanResult sidecar : found.skippedFiles()) {
      PathUtils.listAncestors(sidecar.file().path())
          .filter(checkpointsByDirectory::containsKey)
          .findFirst()
          .ifPresent(it ->
              sidecarsByDirectory
                  .computeIfAbsent(it, key -> new ArrayList<>())
                  .add(sidecar.file()));
    }
    List<Group> groups = new ArrayList<>();
    checkpointsByDirectory.forEach((directory, checkpoints) -> {
      List<StoredFile> sidecars = sidecarsByDirectory.getOrDefault(directory, List.of());
      boolean isOneModel =
          sidecars.stream().anyMatch(it -> it.name().equals(ConfigFiles.MODEL_CONFIG))
              || checkpoints.stream().filter(it -> !it.isTrainingState()).count() == 1;
      int firstSize = isOneModel ? checkpoints.size() : 1;
      groups.add(Group.of(checkpoints.subList(0, firstSize), sidecars));
      checkpoints.stream()
          .skip(firstSize)
          .forEach(it -> groups.add(Group.of(List.of(it), List.of())));
    });
    groups.sort(Comparator.comparingLong(Group::getModificationTime));
    return groups;
  }

  /**
   * Returns what remains after one batch, which has at least one group. An offset records whole
   * files, so the groups that share a file, such as an archive, are in one batch.
   */
  Backlog skipBatch(ReadOptions options) {
    long remainingFiles = options.find(Option.MAX_FILES_PER_TRIGGER).orElse(Integer.MAX_VALUE);
    long remainingBytes = options.find(Option.MAX_BYTES_PER_TRIGGER).orElse(Long.MAX_VALUE);
    Map<String, Integer> lastIndexByPath = new HashMap<>();
    for (int i = 0; i < groups.size(); i++) {
      for (StoredFile file : groups.get(i).files) {
        lastIndexByPath.put(file.getOutermostFile().path(), i);
      }
    }
    int batchSize = 0;
    int lastSharingIndex = 0;
    for (int i = 0; i < groups.size(); i++) {
      Group group = groups.get(i);
      remainingFiles -= group.fileCount;
      remainingBytes -= group.bytes;
      if (batchSize > 0 && (remainingFiles < 0 || remainingBytes < 0)) {
        return new Backlog(groups.subList(batchSize, groups.size()));
      }
      lastSharingIndex =
          group
              .streamFiles()
              .mapToInt(file -> lastIndexByPath.getOrDefault(file.path(), 0))
              .reduce(lastSharingIndex, Math::max);
      if (lastSharingIndex <= i) {
        batchSize = i + 1;
      }
    }
    return EMPTY;
  }

  Backlog append(Backlog later) {
    return new Backlog(Stream.concat(groups.stream(), later.groups.stream()).toList());
  }

  /** Returns a predicate for the files that the next poll opens, which leaves {@code rest}. */
  Predicate<StoredFile> matchNextBatch(Backlog rest) {
    if (isEmpty()) {
      return file -> true;
    }
    // A checkpoint may have been rewritten with other file names.
    Set<String> directories =
        new Backlog(groups.subList(0, groups.size() - rest.groups.size()))
            .streamFiles()
            .map(file -> HubPaths.removeCommit(file.parentDirectory()))
            .collect(Collectors.toSet());
    return rest.matchFiles()
        .negate()
        .and(file ->
            directories.contains(HubPaths.removeCommit(file.getOutermostFile().parentDirectory())));
  }

  Predicate<StoredFile> matchFiles() {
    Set<String> paths =
        streamFiles().map(file -> HubPaths.removeCommit(file.path())).collect(Collectors.toSet());
    return file -> paths.contains(HubPaths.removeCommit(file.getOutermostFile().path()));
  }

  Map<String, String> getEntryFiles() {
    Map<String, String> entryFiles = new HashMap<>();
    groups.forEach(group -> entryFiles.putAll(group.entryFiles));
    return entryFiles;
  }

  private Stream<StoredFile> streamFiles() {
    return groups.stream().flatMap(Group::streamFiles);
  }

  public boolean isEmpty() {
    return groups.isEmpty();
  }

  public long getCheckpointCount() {
    return groups.stream().mapToLong(Group::checkpointCount).sum();
  }

  public long getFileCount() {
    return groups.stream().mapToLong(Group::fileCount).sum();
  }

  public long getBytes() {
    return groups.stream().mapToLong(Group::bytes).sum();
  }
}
