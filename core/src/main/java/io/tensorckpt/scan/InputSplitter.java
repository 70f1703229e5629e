package io.tensorckpt.scan;

import io.tensorckpt.checkpoint.DiscoveryFilter;
import io.tensorckpt.checkpoint.FileListing;
import io.tensorckpt.checkpoint.ListingPartitioner;
import io.tensorckpt.exec.Batches;
import io.tensorckpt.exec.Executor;
import io.tensorckpt.exec.InlineExecutor;
import io.tensorckpt.exec.TaskScope;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.io.Threads;
import io.tensorckpt.option.InputOptions;
import io.tensorckpt.option.Option;
import io.tensorckpt.option.ReadOptions;
import io.tensorckpt.scan.InputSplit.ListedPair;
import io.tensorckpt.transform.merge.Adapter;
import io.tensorckpt.transform.merge.Sum;
import io.tensorckpt.util.Metric;
import io.tensorckpt.util.Metrics;
import java.io.IOException;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.function.Function;
import java.util.function.Predicate;
import java.util.function.ToLongFunction;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * Decides who plans a query. Tasks plan the models of a large registry, so that the driver holds
 * only their listings. The driver plans those that are too large for one task, and small queries.
 */
public final class InputSplitter {
  private static final int MIN_DEFAULT_THRESHOLD = 64;

  /** With fewer models for each core, whole models balance the load poorly. */
  private static final int MIN_MODELS_PER_CORE = 4;

  /** Together, these bound the descriptors that one task holds. */
  private static final int MAX_TASK_MODEL_COUNT = 16;

  private static final int MAX_TASK_FILE_COUNT = 256;

  private static final int MAX_UNDIVIDED_MODEL_COUNT = 8;

  /** The cost of planning a model, as the bytes that could be read in the same time. */
  private static final long MODEL_COST_BYTES = 1 << 20;

  /** A smaller model gains nothing from several cores. */
  private static final long MIN_SPREAD_BYTES = 32 << 20;

  /** The input that the driver plans, and the input that each task plans for itself. */
  public record Splits(InputSplit driverSplit, List<InputSplit> taskSplits) {}

  private final Scan<?, ?> scan;
  private final ReadOptions options;
  private final InputSplit input;
  private final Executor executor;
  private final @Nullable Predicate<String> pathFilter;
  private final Predicate<String> isSelected;
  private final int threshold;

  /**
   * @param pathFilter the query's condition on a checkpoint's path; null for none
   */
  public InputSplitter(
      Scan<?, ?> scan,
      InputSplit input,
      Executor executor,
      @Nullable Predicate<String> pathFilter) {
    this.scan = scan;
    this.options = scan.options;
    this.input = input;
    this.executor = executor;
    this.pathFilter = pathFilter;
    isSelected = pathFilter == null ? path -> true : pathFilter;
    threshold =
        options
            .find(Option.PARALLEL_PLANNING_THRESHOLD)
            .orElse(Math.max(MIN_DEFAULT_THRESHOLD, MIN_MODELS_PER_CORE * executor.parallelism()));
  }

  public Splits computeSplits() {
    Optional<Splits> splits =
        !isSeparable() ? Optional.empty() : options.hasPairsTable() ? splitPairs() : splitListing();
    return splits.orElse(new Splits(input, List.of()));
  }

  /**
   * The steps of a run depend on each other, and so do the models that a sum or a merge matches.
   */
  private boolean isSeparable() {
    return scan.isSeparable()
        // Only the driver has mounted the archives that a path leads into.
        && input.streamFiles().allMatch(file -> file.member() == null)
        && !options.get(Option.CONSECUTIVE)
        && Stream.of(options.loaded(), options.base())
            .filter(Objects::nonNull)
            .map(InputOptions::transforms)
            .noneMatch(it -> it.containsStep(Sum.class) || it.containsStep(Adapter.class));
  }

  private Optional<Splits> splitPairs() {
    List<ListedPair> pairs =
        input.pairs().stream().filter(pair -> pair.loaded().maySelect(isSelected)).toList();
    if (pairs.size() <= threshold) {
      return Optional.empty();
    }
    List<ListedPair> ordered =
        PairGraph.listComponents(pairs, ListedPair::base, ListedPair::loaded).stream()
            .flatMap(List::stream)
            .toList();
    return Optional.of(
        pack(
            TablePairs.groupOverlappingRows(ordered),
            rows -> FileListing.merge(rows.stream().map(ListedPair::loaded).toList()),
            groups ->
                new InputSplit(
                    input.loaded(), null, groups.stream().flatMap(List::stream).toList(), true)));
  }

  private Optional<Splits> splitListing() {
    FileListing listing = input.loaded();
    int fileCount = listing.files().size();
    if (fileCount <= threshold) {
      return Optional.empty();
    }
    ListingPartitioner partitioner =
        new ListingPartitioner(listing, Math.min(threshold, MAX_UNDIVIDED_MODEL_COUNT));
    if (partitioner.countSelectedParts(
            new DiscoveryFilter(isSelected, options.loaded().createFileFilter()))
        <= Math.max(1, threshold)) {
      return Optional.empty();
    }
    List<FileListing> parts =
        partitioner
            .finishParts(
                part -> createProbe(List.of(part)).discover(options.loaded(), part, isSelected),
                executor.access().threads())
            .stream()
            .filter(part -> part.maySelect(isSelected))
            .toList();
    if (options.base() != null && !pairsIndependently(parts)) {
      return Optional.empty();
    }
    long prunedCount = fileCount - parts.stream().mapToLong(part -> part.files().size()).sum();
    executor.access().metrics().add(Metric.FILES_LISTED, prunedCount);
    executor.access().metrics().add(Metric.FILES_PRUNED, prunedCount);
    return Optional.of(pack(parts, part -> part, this::createSplit));
  }

  /** Returns whether each loaded checkpoint's pair does not depend on the other checkpoints. */
  private boolean pairsIndependently(List<FileListing> parts) {
    return new DiffPlanner(options, createProbe(List.of())).hasSingleBase()
        && Batches.partitionBySize(parts, part -> 1, MAX_TASK_MODEL_COUNT).stream()
            .anyMatch(
                sample -> new DiffPlanner(options, createProbe(sample)).hasSeveralRelatives());
  }

  /** Returns a finder whose work is not counted in the query's metrics, since a task repeats it. */
  private CheckpointFinder createProbe(List<FileListing> parts) {
    TaskScope scope =
        new TaskScope(executor.access().withMetrics(new Metrics()), 0, bytes -> {}, bytes -> {});
    return new CheckpointFinder(new InlineExecutor(scope), scan, createSplit(parts), pathFilter);
  }

  private InputSplit createSplit(List<FileListing> parts) {
    return new InputSplit(FileListing.merge(parts), input.base(), List.of(), true);
  }

  private <M> Splits pack(
      List<M> models,
      Function<M, FileListing> getListing,
      Function<List<M>, InputSplit> createSplit) {
    ToLongFunction<FileListing> estimator = createSizeEstimator(models.stream().map(getListing));
    ToLongFunction<M> size = model -> estimator.applyAsLong(getListing.apply(model));
    long coreShare =
        models.stream().mapToLong(model -> size.applyAsLong(model) + MODEL_COST_BYTES).sum()
            / executor.parallelism();
    long maxPartitionBytes = options.find(Option.MAX_PARTITION_BYTES).orElse(Long.MAX_VALUE);
    long maxModelBytes = Math.min(maxPartitionBytes, Math.max(MIN_SPREAD_BYTES, coreShare));
    Map<Boolean, List<M>> modelsByIsLarge =
        models.stream()
            .collect(Collectors.partitioningBy(model -> size.applyAsLong(model) > maxModelBytes));
    // Each task of a diff reads the base again, so those tasks are as large as the cores allow.
    long taskBytes =
        Math.min(
            maxPartitionBytes,
            options.base() != null
                ? coreShare
                : Math.min(coreShare / MIN_MODELS_PER_CORE, options.defaults().localTaskBytes()));
    ToLongFunction<M> cost =
        model ->
            Math.max(
                size.applyAsLong(model) + MODEL_COST_BYTES,
                Math.max(
                    taskBytes / MAX_TASK_MODEL_COUNT,
                    taskBytes / MAX_TASK_FILE_COUNT * getListing.apply(model).files().size()));
    return new Splits(
        createSplit.apply(modelsByIsLarge.getOrDefault(true, List.of())),
        Batches.partitionBySize(modelsByIsLarge.getOrDefault(false, List.of()), cost, taskBytes)
            .stream()
            .map(createSplit)
            .toList());
  }

  /** If a path names an index, its shards are not listed, so the size of its directory counts. */
  private ToLongFunction<FileListing> createSizeEstimator(Stream<FileListing> listings) {
    if (!scan.readsValues()) {
      return listing -> 0;
    }
    List<String> directories =
        listings.flatMap(FileListing::streamUnlistedDirectories).distinct().toList();
    List<Long> sizes =
        executor
            .access()
            .threads()
            .map(Threads.MAX_CONCURRENT_REQUESTS, directories, this::measureDirectory);
    Map<String, Long> bytesByDirectory = new HashMap<>();
    IntStream.range(0, sizes.size())
        .forEach(i -> bytesByDirectory.put(directories.get(i), sizes.get(i)));
    return listing ->
        Math.max(
            sumLengths(listing.files()),
            listing
                .streamUnlistedDirectories()
                .mapToLong(it -> bytesByDirectory.getOrDefault(it, 0L))
                .sum());
  }

  private long measureDirectory(String directory) {
    try {
      return sumLengths(executor.access().listFiles(directory, subdirectory -> false));
    } catch (IOException | FileReadException unlistable) {
      // Reading the checkpoint may need no permission to list.
      return 0;
    }
  }

  private static long sumLengths(List<StoredFile> files) {
    return files.stream().mapToLong(StoredFile::length).sum();
  }
}
