package io.tensorckpt.checkpoint;

import io.tensorckpt.format.UncommittedFile;
import io.tensorckpt.format.index.CheckpointFileNames;
import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.io.StoredFile;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.Function;
import java.util.stream.Stream;

/**
 * Finds the files that a reader must skip: those that a write has not committed, or has replaced.
 */
final class UncommittedFileFilter {
  static final String REASON = "left by a write that has not finished; an overwrite removes it";

  private final FileListing listing;
  private final Map<String, List<UncommittedFile>> uncommittedByPath = new HashMap<>();

  /** The paths of the existing files, among which to look for a shard's index or single file. */
  private final Set<String> existingPaths = new HashSet<>();

  private final Set<String> indexedPaths = new HashSet<>();

  UncommittedFileFilter(
      FileListing listing,
      HeaderLoader headers,
      FileAccess access,
      Function<List<StoredFile>, List<FileScanResult>> inspector) {
    this.listing = listing;
    listing.files().forEach(file -> existingPaths.add(file.path()));
    headers.headersByPath().forEach(this::recordReferences);
    // A glob may match shards, but not the files that record whether they are committed.
    List<String> unlisted =
        headers.unreferenced().stream()
            .map(FileScanResult::file)
            .filter(file -> !listing.isExplicit(file) && !listing.isInListedDirectory(file))
            .flatMap(UncommittedFileFilter::listCommitFilePaths)
            .distinct()
            .toList();
    List<StoredFile> found = access.findExistingFiles(unlisted);
    found.forEach(file -> existingPaths.add(file.path()));
    inspector
        .apply(found.stream().filter(FormatReaders::mayReferenceOtherFiles).toList())
        .forEach(this::recordReferences);
  }

  private static Stream<String> listCommitFilePaths(StoredFile shard) {
    return CheckpointFileNames.ofShard(shard.name()).stream()
        .flatMap(names ->
            CheckpointFileNames.isJobShard(shard.name())
                ? Stream.of(
                    names.getPendingFileName(), names.getIndexFileName(), names.getSingleFileName())
                : Stream.of(names.getPendingFileName()))
        .map(name -> PathUtils.resolve(shard.parentDirectory(), name));
  }

  private void recordReferences(FileScanResult inspection) {
    inspection.metadata().referencedFiles().forEach(file -> indexedPaths.add(file.path()));
    for (UncommittedFile uncommitted : inspection.metadata().uncommittedFiles()) {
      uncommittedByPath
          .computeIfAbsent(
              PathUtils.resolve(inspection.file().parentDirectory(), uncommitted.name()),
              path -> new ArrayList<>())
          .add(uncommitted);
    }
  }

  /** Returns whether {@code file}, which no listed file references, is uncommitted or replaced. */
  boolean contains(StoredFile file) {
    return !listing.isExplicit(file)
        && (uncommittedByPath.getOrDefault(file.path(), List.of()).stream()
                .anyMatch(it -> it.matches(file))
            || isOrphanedShard(file));
  }

  /**
   * Returns whether it has a job ID, and the committed checkpoint beside it does not reference it.
   */
  private boolean isOrphanedShard(StoredFile file) {
    return CheckpointFileNames.isJobShard(file.name())
        && !indexedPaths.contains(file.path())
        && CheckpointFileNames.ofShard(file.name()).stream()
            .flatMap(names -> Stream.of(names.getIndexFileName(), names.getSingleFileName()))
            .anyMatch(
                name -> existingPaths.contains(PathUtils.resolve(file.parentDirectory(), name)));
  }
}
