package io.tensorckpt.scan;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.checkpoint.CheckpointDiscovery;
import io.tensorckpt.checkpoint.DiscoveryFilter;
import io.tensorckpt.checkpoint.DiscoveryResult;
import io.tensorckpt.checkpoint.FileListing;
import io.tensorckpt.checkpoint.FileScanResult;
import io.tensorckpt.checkpoint.OrphanedConfigs;
import io.tensorckpt.checkpoint.PrunedSidecars;
import io.tensorckpt.checkpoint.UnreadWeights;
import io.tensorckpt.checkpoint.ZipMemberVerifier;
import io.tensorckpt.diff.Match;
import io.tensorckpt.exec.Executor;
import io.tensorckpt.format.ConfigFiles;
import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.manifest.ManifestFinder;
import io.tensorckpt.option.InputOptions;
import io.tensorckpt.option.Option;
import io.tensorckpt.option.ReadOptions;
import io.tensorckpt.transform.Renaming;
import io.tensorckpt.transform.Select;
import io.tensorckpt.transform.Transform;
import io.tensorckpt.transform.Transforms;
import io.tensorckpt.transform.merge.Adapter;
import io.tensorckpt.transform.quant.Dequantize;
import io.tensorckpt.util.Metric;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.IdentityHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Predicate;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * Discovers and transforms one query's checkpoints. All scans of the query share it, so each path
 * is listed once.
 */
public final class CheckpointFinder {
  private final Executor executor;
  private final ReadOptions options;
  private final MicroBatchFiles batchFiles;
  private final ConfigFiles configs;
  private final @Nullable Predicate<String> pathFilter;
  private final HeaderReader headerReader;
  private final @Nullable InputSplit split;
  private final Map<String, List<StoredFile>> filesByPath = new ConcurrentHashMap<>();
  private final IdentityHashMap<InputOptions, DiscoveryResult> unfilteredByInput =
      new IdentityHashMap<>();
  private final IdentityHashMap<InputOptions, DiscoveryResult> filteredByInput =
      new IdentityHashMap<>();
  private final Map<String, List<Checkpoint>> checkpointsByPath = new HashMap<>();
  private @Nullable FileListing loadedListing;

  public CheckpointFinder(Executor executor, ReadOptions options, MicroBatchFiles batchFiles) {
    this(executor, options, batchFiles, null, null, false);
  }

  /**
   * Creates the finder for {@code scan}.
   *
   * @param pathFilter the query's condition on a checkpoint's path; null for none
   */
  public CheckpointFinder(
      Executor executor,
      Scan<?, ?> scan,
      MicroBatchFiles batchFiles,
      @Nullable Predicate<String> pathFilter) {
    this(executor, scan.options, batchFiles, null, pathFilter, scan.needsMetadataEntries());
  }

  /** Creates a finder of the files of {@code split}, which lists no input path again. */
  public CheckpointFinder(
      Executor executor,
      Scan<?, ?> scan,
      InputSplit split,
      @Nullable Predicate<String> pathFilter) {
    this(
        executor,
        scan.options,
        MicroBatchFiles.ALL,
        split,
        pathFilter,
        scan.needsMetadataEntries());
  }

  private CheckpointFinder(
      Executor executor,
      ReadOptions options,
      MicroBatchFiles batchFiles,
      @Nullable InputSplit split,
      @Nullable Predicate<String> pathFilter,
      boolean readsMetadataEntries) {
    this.split = split;
    this.executor = executor;
    this.options = options;
    this.batchFiles = batchFiles;
    this.pathFilter = pathFilter;
    headerReader = new HeaderReader(executor, options, readsMetadataEntries);
    configs =
        new ConfigFiles(
            executor.access(), options.find(Option.IGNORE_CONFIG_KEYS).orElse(Set.of()));
  }

  public ReadOptions getOptions() {
    return options;
  }

  public ConfigFiles getConfigs() {
    return configs;
  }

  public FileAccess getAccess() {
    return executor.access();
  }

  Executor getExecutor() {
    return executor;
  }

  MicroBatchFiles getBatchFiles() {
    return batchFiles;
  }

  @Nullable InputSplit getSplit() {
    return split;
  }

  /** Returns whether {@code listing} may hold a checkpoint that passes the path filter. */
  boolean maySelect(FileListing listing) {
    return listing.maySelect(pathFilter == null ? path -> true : pathFilter);
  }

  /** Returns the status of each checkpoint and skipped file that was discovered so far, by path. */
  public Map<String, CheckpointStatus> computeStatuses() {
    return CheckpointStatus.indexByPath(filesByPath, options.get(Option.CONSECUTIVE));
  }

  /** Returns the transformed checkpoints that pass the path filter. The others are not opened. */
  DiscoveryResult findFiltered(InputOptions input) {
    Predicate<String> filter = pathFilter;
    // A run's checks need all of its steps.
    DiscoveryResult found =
        filter == null || options.get(Option.CONSECUTIVE)
            ? findAll(input)
            : filteredByInput.computeIfAbsent(input, it -> findTransformed(it, filter));
    return found.withCheckpoints(found.checkpoints().stream().filter(batchFiles::isNew).toList());
  }

  /** Returns the listed sidecars of the loaded checkpoints {@code found} that it does not hold. */
  List<StoredFile> findPrunedSidecars(DiscoveryResult found) {
    boolean isStream = isStreamed(options.loaded());
    return loadedListing == null || (pathFilter == null && !isStream)
        ? List.of()
        : PrunedSidecars.find(loadedListing.files(), found).stream()
            .filter(options.loaded().createFileFilter())
            // Another batch verifies the other sidecars.
            .filter(file -> !isStream || ManifestFinder.isManifestName(file.name()))
            .toList();
  }

  /** Returns all transformed checkpoints, ignoring the path filter. */
  public DiscoveryResult findAll(InputOptions input) {
    return unfilteredByInput.computeIfAbsent(input, it -> findTransformed(it, path -> true));
  }

  /**
   * Returns the files that discovery has skipped so far although they could hold weights. It reads
   * the head of each unrecognized file, so call it once.
   */
  public List<FileScanResult> getUnsupportedFiles() {
    List<FileScanResult> files = new ArrayList<>();
    unfilteredByInput.values().forEach(found -> addUnsupportedFiles(found, found, files));
    filteredByInput.forEach((input, found) -> {
      if (!unfilteredByInput.containsKey(input)) {
        addUnsupportedFiles(found, findPossibleOriginals(input, found), files);
      }
    });
    return files;
  }

  private void addUnsupportedFiles(
      DiscoveryResult found, DiscoveryResult originals, List<FileScanResult> files) {
    List<FileScanResult> unread = findUnreadWeights(found, originals);
    files.addAll(unread);
    // A save in progress writes its config before its weights.
    if (batchFiles.equals(MicroBatchFiles.ALL) && !options.get(Option.CONSECUTIVE)) {
      files.addAll(OrphanedConfigs.find(found, unread, configs, this::loadCheckpoints));
    }
  }

  private List<FileScanResult> findUnreadWeights(DiscoveryResult found, DiscoveryResult originals) {
    List<FileScanResult> skippedFiles =
        found.skippedFiles().stream().filter(it -> !batchFiles.isOld().test(it.file())).toList();
    List<Checkpoint> checkpoints = found.checkpoints().stream().filter(batchFiles::isNew).toList();
    return Stream.concat(
            new UnreadWeights(originals.checkpoints(), getAccess(), options.getLimits())
                .classify(skippedFiles).stream(),
            ZipMemberVerifier.findDamagedMembers(checkpoints, skippedFiles, getAccess()).stream())
        .toList();
  }

  /** The path filter may have pruned the model that a selected file is a copy of. */
  private DiscoveryResult findPossibleOriginals(InputOptions input, DiscoveryResult found) {
    Set<String> directories = UnreadWeights.listOriginalDirectories(found.skippedFiles());
    return directories.isEmpty()
        ? found
        : findStored(input, path -> directories.contains(PathUtils.getParent(path)));
  }

  /** Returns the checkpoints whose path passes {@code pathTest}, before any transform. */
  @SuppressWarnings("ReferenceEquality") // The base may equal the loaded side.
  public DiscoveryResult findStored(InputOptions input, Predicate<String> pathTest) {
    boolean isBase = input == options.base();
    FileListing listed = split == null ? null : isBase ? split.base() : split.loaded();
    if (listed == null) {
      listed =
          new FileListing(input.paths(), getAccess(), !isBase && options.ignoresMissingFiles());
    }
    if (input == options.loaded()) {
      loadedListing = listed;
    }
    DiscoveryResult found = findStored(input, listed, pathTest);
    return isStreamed(input) ? batchFiles.selectCheckpoints(found) : found;
  }

  /** Returns the untransformed checkpoints of {@code listing}. Thread-safe. */
  DiscoveryResult findStored(InputOptions input, FileListing listing, Predicate<String> pathTest) {
    DiscoveryResult found = discover(input, listing, pathTest).getResult();
    found
        .skippedFiles()
        .forEach(it -> filesByPath.putIfAbsent(it.file().path(), List.of(it.file())));
    found.checkpoints().stream()
        .filter(it -> !it.files().isEmpty())
        .forEach(it -> filesByPath.put(it.path(), it.files()));
    return options.ignoresMissingFiles()
        ? found.withCheckpoints(found.checkpoints().stream().filter(it -> !isDeleted(it)).toList())
        : found;
  }

  CheckpointDiscovery discover(
      InputOptions input, FileListing listing, Predicate<String> pathTest) {
    DiscoveryFilter selection =
        new DiscoveryFilter(
            pathTest,
            input.createFileFilter(),
            isStreamed(input) ? batchFiles.isVisible() : file -> true);
    return CheckpointDiscovery.run(
        listing, configs, selection, options.getLimits(), headerReader::readHeaders);
  }

  @SuppressWarnings("ReferenceEquality") // A base may equal the loaded side, but is not streamed.
  private boolean isStreamed(InputOptions input) {
    return batchFiles != MicroBatchFiles.ALL && input == options.loaded();
  }

  /** A checkpoint that has lost only some of its files is corrupt, not missing. */
  private boolean isDeleted(Checkpoint checkpoint) {
    return checkpoint.failure() != null
        && !checkpoint.files().isEmpty()
        && getAccess()
            .findExistingFiles(
                checkpoint.files().stream().map(it -> it.getOutermostFile().path()).toList())
            .isEmpty();
  }

  /**
   * Replaces each adapter in {@code side} by the model of {@code otherSide} with that adapter
   * merged.
   */
  DiscoveryResult mergeAdapters(
      DiscoveryResult side, InputOptions input, DiscoveryResult otherSide) {
    if (side.checkpoints().stream().noneMatch(Adapter::isAdapter)) {
      return side;
    }
    List<Checkpoint> models =
        otherSide.checkpoints().stream().filter(it -> !it.isTrainingState()).toList();
    if (models.stream().anyMatch(it -> Adapter.isAdapter(it) || it.failure() != null)) {
      return side;
    }
    return side.withCheckpoints(
        side.checkpoints().stream()
            .map(checkpoint -> {
              Transform merge =
                  (stored, context) -> {
                    Transform.Context baseContext =
                        context.withCheckpoint(
                            Transform.Context.selectPreferred(otherSide.root(), models));
                    return Adapter.merge(
                        checkpoint,
                        new Dequantize()
                            .apply(baseContext.checkpoint().untransformedTensors(), baseContext),
                        baseContext);
                  };
              return Adapter.isAdapter(checkpoint) && checkpoint.failure() == null
                  ? transform(
                      transform(checkpoint, new Transforms(List.of(merge))), input.transforms())
                  : checkpoint;
            })
            .toList());
  }

  /**
   * Returns an export as {@code names=hf} gives it. Empty if it is not an export, or if the user
   * renames its tensors.
   */
  Optional<Checkpoint> restoreOriginalNames(Checkpoint checkpoint, InputOptions input) {
    if (checkpoint.hubNames() == null || input.transforms().changesNames()) {
      return Optional.empty();
    }
    List<Transform> steps = new ArrayList<>(List.of(Renaming.ORIGINAL_NAMES));
    steps.addAll(input.transforms().steps());
    return Optional.of(
            transform(
                checkpoint.withTensors(checkpoint.untransformedTensors()), new Transforms(steps)))
        .filter(restored -> restored.failure() == null);
  }

  /**
   * Returns a match for each value other than a tensor that differs between two checkpoints, such
   * as a scalar in a pickle. It parses the headers again.
   */
  List<Match> matchNonTensorValues(Checkpoint loaded, Checkpoint base) {
    List<Transform> steps = options.loaded().transforms().steps();
    Predicate<String> isSelected =
        key ->
            steps.stream()
                .allMatch(it -> !(it instanceof Select select) || select.matchesName(key));
    return new NonTensorValues(getAccess(), options.getLimits())
        .matchDiffering(loaded, base, isSelected);
  }

  /** Returns a finder that gives those of the loaded checkpoints whose path is in {@code paths}. */
  public CheckpointFinder restrictTo(Set<String> paths) {
    DiscoveryResult found = findAll(options.loaded());
    CheckpointFinder restricted = new CheckpointFinder(executor, options, batchFiles);
    restricted.unfilteredByInput.put(
        options.loaded(),
        found.withCheckpoints(
            found.checkpoints().stream().filter(it -> paths.contains(it.path())).toList()));
    return restricted;
  }

  public Checkpoint transform(Checkpoint checkpoint, Transforms steps) {
    return steps.apply(new Transform.Context(checkpoint, configs, this::loadCheckpoints));
  }

  /** Returns the untransformed checkpoints at a path that an option such as {@code plus} names. */
  private List<Checkpoint> loadCheckpoints(String path) {
    return checkpointsByPath.computeIfAbsent(
        path,
        it ->
            CheckpointDiscovery.discover(
                    List.of(it),
                    configs,
                    DiscoveryFilter.ALL,
                    options.getLimits(),
                    headerReader::readHeaders)
                .checkpoints());
  }

  private DiscoveryResult findTransformed(InputOptions input, Predicate<String> pathTest) {
    return transformAll(findStored(input, pathTest), input);
  }

  DiscoveryResult transformAll(DiscoveryResult found, InputOptions input) {
    getAccess().metrics().add(Metric.CHECKPOINTS, found.checkpoints().size());
    found.checkpoints().forEach(it -> getAccess().metrics().add(Metric.FILES, it.files().size()));
    return found.withCheckpoints(
        found.checkpoints().stream().map(it -> transform(it, input.transforms())).toList());
  }
}
