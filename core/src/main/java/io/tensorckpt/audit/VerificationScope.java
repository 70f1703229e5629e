package io.tensorckpt.audit;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.checkpoint.FileScanResult;
import io.tensorckpt.checkpoint.FormatReaders;
import io.tensorckpt.finding.Finding;
import io.tensorckpt.finding.FindingKind;
import io.tensorckpt.format.index.CheckpointFileNames;
import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.HubPaths;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.io.Threads;
import io.tensorckpt.manifest.Manifest;
import io.tensorckpt.manifest.ManifestFinder;
import io.tensorckpt.scan.SelectedFiles;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.stream.Stream;

/** The files whose digests an audit verifies, and the checkpoints that they belong to. */
final class VerificationScope {
  /** A larger file is not taken for a config or a tokenizer. */
  private static final long MAX_SIDECAR_BYTES = 64 << 20;

  private final SelectedFiles selected;
  private final FileAccess access;
  private final boolean hasKey;
  private final Map<String, StoredFile> filesByPath = new LinkedHashMap<>();
  private final Map<String, List<String>> checkpointsByFile = new HashMap<>();
  private final Map<String, List<String>> checkpointsByDirectory = new HashMap<>();
  private final Map<String, Set<String>> checkpointsByArchive = new HashMap<>();
  private final Set<String> listedDirectories = new HashSet<>();
  private final Set<String> sidecarDirectories = new HashSet<>();
  private final Set<String> unreadWeightPaths = new HashSet<>();

  VerificationScope(SelectedFiles selected, FileAccess access, boolean hasKey) {
    this.selected = selected;
    this.access = access;
    this.hasKey = hasKey;
    for (Checkpoint checkpoint : selected.checkpoints()) {
      for (StoredFile file : checkpoint.files()) {
        addFile(file);
        file.listContainers()
            .forEach(archive ->
                checkpointsByArchive
                    .computeIfAbsent(archive.path(), key -> new LinkedHashSet<>())
                    .add(checkpoint.path()));
        checkpointsByFile
            .computeIfAbsent(file.path(), key -> new ArrayList<>())
            .add(checkpoint.path());
      }
      if (!checkpoint.isTrainingState()) {
        checkpointsByDirectory
            .computeIfAbsent(checkpoint.directory(), key -> new ArrayList<>())
            .add(checkpoint.path());
      }
    }
    for (FileScanResult skipped : selected.skippedFiles()) {
      addFile(skipped.file());
      if (skipped.hasUnreadWeights()) {
        unreadWeightPaths.add(skipped.file().path());
      }
      // Discovery skips a file only if a directory or a glob selected it.
      if (selected.isUnfiltered()) {
        listedDirectories.add(skipped.file().parentDirectory());
      }
    }
    for (StoredFile sidecar : selected.prunedSidecars()) {
      addFile(sidecar);
      if (selected.isUnfiltered() && !findCheckpoints(sidecar.path()).isEmpty()) {
        listedDirectories.add(sidecar.parentDirectory());
      }
    }
    if (!selected.isStreamBatch()) {
      addUnlistedSidecars();
    }
  }

  List<Checkpoint> getCheckpoints() {
    return selected.checkpoints();
  }

  Collection<StoredFile> getFiles() {
    return filesByPath.values();
  }

  /**
   * Adds the file's archives too. A gzip file takes precedence over its content, of the same path.
   */
  void addFile(StoredFile file) {
    file.listContainers()
        .filter(it -> it.member() == null || !it.member().isGzip())
        .forEach(archive -> filesByPath.putIfAbsent(archive.path(), archive));
    filesByPath.putIfAbsent(file.path(), file);
  }

  boolean containsFile(String path) {
    return filesByPath.containsKey(path);
  }

  boolean isCheckpointFile(String path) {
    return checkpointsByFile.containsKey(path);
  }

  /** Returns whether the file is an archive that holds a checkpoint. */
  boolean isArchive(String path) {
    return checkpointsByArchive.containsKey(path);
  }

  /** Returns whether discovery skips the path because a component of it starts with a dot. */
  boolean isHidden(String path) {
    return ("/" + getDisplayName(path)).contains("/.");
  }

  /** Returns whether the query covers the whole of a directory that contains {@code path}. */
  boolean isInListedDirectory(String path) {
    return PathUtils.listAncestors(path).anyMatch(listedDirectories::contains);
  }

  /** Returns whether a file at {@code path} would be a sidecar of a model that its file names. */
  boolean isUnlistedSidecar(String path) {
    String name = PathUtils.getFileName(path);
    return sidecarDirectories.contains(PathUtils.getParent(path))
        && !name.startsWith(".")
        && !FormatReaders.isModelFileName(name);
  }

  /** Returns whether the file is on the Hub, and would be downloaded for its digest alone. */
  boolean isUnusedHubFile(StoredFile file) {
    return HubPaths.isHubPath(file.path())
        && !hasKey
        && !isCheckpointFile(file.path())
        && !isArchive(file.path())
        && (file.length() > MAX_SIDECAR_BYTES || unreadWeightPaths.contains(file.path()));
  }

  /** Returns the checkpoints that consist of the file, or else the models nearest above it. */
  List<String> findCheckpoints(String path) {
    if (isArchive(path)) {
      return List.copyOf(checkpointsByArchive.getOrDefault(path, Set.of()));
    }
    return Stream.concat(
            Stream.ofNullable(checkpointsByFile.get(path)),
            PathUtils.listAncestors(path).map(checkpointsByDirectory::get).filter(Objects::nonNull))
        .findFirst()
        .orElse(List.of());
  }

  /** Returns a finding for each checkpoint of the file, or for the file if it belongs to none. */
  List<Finding> createFindings(String path, FindingKind kind, String detail) {
    List<String> checkpoints = findCheckpoints(path);
    return (checkpoints.isEmpty() ? List.of(path) : checkpoints)
        .stream().map(checkpoint -> new Finding(checkpoint, null, null, kind, detail)).toList();
  }

  /** Returns {@code path} relative to the query's root, if it is below that. */
  String getDisplayName(String path) {
    String prefix = PathUtils.resolve(selected.root(), "");
    return path.startsWith(prefix) ? path.substring(prefix.length()) : PathUtils.getFileName(path);
  }

  /**
   * Each path that is searched costs a request on remote storage, so without a key the search there
   * is limited to the query's root, and to the default names.
   */
  List<Manifest> findManifests() {
    Set<String> directories = new LinkedHashSet<>();
    Set<String> candidatePaths = new LinkedHashSet<>();
    for (Checkpoint checkpoint : selected.checkpoints()) {
      StoredFile entryFile = checkpoint.files().get(0).getOutermostFile();
      boolean isExhaustive = entryFile.isLocal() || hasKey;
      if (hasSiblings(entryFile)) {
        directories.add(entryFile.parentDirectory());
        ManifestFinder.listSearchDirectories(checkpoint.directory())
            .filter(directory -> isExhaustive || PathUtils.isWithin(directory, selected.root()))
            .forEach(directories::add);
        if (isExhaustive) {
          ManifestFinder.listFileManifests(entryFile.path()).forEach(candidatePaths::add);
        }
      }
    }
    directories.stream()
        .flatMap(ManifestFinder::listDirectoryManifests)
        .forEach(candidatePaths::add);
    candidatePaths.removeIf(path -> containsFile(path) || isInListedDirectory(path));
    return new ManifestFinder(access).findManifests(getFiles(), candidatePaths, directories);
  }

  /** A model that is named by its file is loaded with the config and the tokenizer beside it. */
  private void addUnlistedSidecars() {
    List<String> directories =
        selected.checkpoints().stream()
            .map(checkpoint -> checkpoint.files().get(0))
            .filter(file -> hasSiblings(file) && !isInListedDirectory(file.path()))
            .filter(file -> CheckpointFileNames.of(file.name()).isKnownToLoaders())
            .map(StoredFile::parentDirectory)
            .distinct()
            .toList();
    sidecarDirectories.addAll(directories);
    access.threads().map(Threads.MAX_CONCURRENT_REQUESTS, directories, this::listSiblings).stream()
        .flatMap(List::stream)
        .filter(file -> file.length() <= MAX_SIDECAR_BYTES && isUnlistedSidecar(file.path()))
        .forEach(this::addFile);
  }

  private List<StoredFile> listSiblings(String directory) {
    try {
      return access.listFiles(directory, subdirectory -> false);
    } catch (IOException | FileReadException e) {
      // Access to a file does not imply access to its directory.
      return List.of();
    }
  }

  /** A URL names one file. */
  private static boolean hasSiblings(StoredFile file) {
    return !file.path().startsWith("http://") && !file.path().startsWith("https://");
  }
}
