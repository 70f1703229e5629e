package io.tensorckpt.scan;

import io.tensorckpt.aggregate.Aggregator;
import io.tensorckpt.aggregate.ChecksumAggregator;
import io.tensorckpt.aggregate.MultiDiffAggregator;
import io.tensorckpt.exec.Executor;
import io.tensorckpt.io.ArchiveMember;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.LocalityCounter;
import io.tensorckpt.io.RangeSink;
import io.tensorckpt.option.Defaults;
import io.tensorckpt.option.OnError;
import io.tensorckpt.option.Option;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.FileSource;
import io.tensorckpt.source.PartiallyReadZipEntries;
import java.io.IOException;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.NavigableMap;
import java.util.Optional;
import java.util.TreeMap;
import java.util.function.Predicate;
import org.jspecify.annotations.Nullable;

/**
 * Divides a scan's items among tasks, and selects the work that needs a partial aggregation stage.
 */
final class TaskPlanner<P extends Serializable> {
  /** The fixed cost of an item, as the bytes that could be read in the same time. */
  private static final long ITEM_COST_BYTES = 8 << 10;

  /**
   * Input bytes per remote task for aggregates. Their results are small, so this exceeds the limit
   * for tensor data.
   */
  private static final long REMOTE_AGGREGATE_TASK_BYTES = 1L << 30;

  /**
   * Splitting an item takes an extra job, which pays off if it exceeds one core's share divided by
   * this.
   */
  private static final int STRAGGLER_DIVISOR = 6;

  private final Scan<P, ?> scan;
  private final List<P> items;
  private final Executor executor;
  private final TaskPacker packer;
  private final List<DiffGroups.Group> diffGroups;
  private final Map<Integer, Aggregator<?>> stragglers;
  private final List<TaskInput<P>> taskInputs = new ArrayList<>();

  private final SharedStats sharedStats;

  /** The states that an earlier stage computed, by item index. */
  private final Map<Integer, Serializable> knownStates = new HashMap<>();

  TaskPlanner(Scan<P, ?> scan, List<P> plannedItems, Executor executor, SharedStats sharedStats) {
    boolean readsValues = scan.readsValues();
    boolean isRemote = executor.access().hasAccessedRemote();
    this.scan = scan;
    this.items = readsValues ? scan.shareReads(plannedItems, isRemote) : plannedItems;
    this.executor = executor;
    this.sharedStats = sharedStats;
    Optional<Long> maxPartitionBytes = scan.options.find(Option.MAX_PARTITION_BYTES);
    packer =
        new TaskPacker(
            maxPartitionBytes.orElse(getDefaultTaskBytes(isRemote)),
            executor.parallelism(),
            isRemote);
    long[] costs =
        items.stream().mapToLong(item -> readsValues ? scan.getInputBytes(item) : 0).toArray();
    for (int i = 0; i < costs.length; i++) {
      P item = items.get(i);
      Serializable state = sharedStats.findState(() -> scan.createAggregator(item));
      if (state != null) {
        knownStates.put(i, state);
        costs[i] = 0;
      }
    }
    diffGroups =
        readsValues && (scan.mayShareInputs(items) || sharedStats.hasRequests())
            ? DiffGroups.of(
                items.size(),
                i -> knownStates.containsKey(i) ? null : scan.createAggregator(items.get(i)),
                sharedStats,
                isRemote)
            : List.of();
    diffGroups.forEach(group -> group.members().forEach(member -> costs[member.itemIndex()] = 0));
    stragglers = findStragglers(costs);

    // With maxPartitionBytes set, an item costs its bytes alone, so that the option is exact.
    long minCost = maxPartitionBytes.isPresent() ? 1 : ITEM_COST_BYTES;
    Arrays.setAll(costs, i -> stragglers.containsKey(i) ? minCost : Math.max(minCost, costs[i]));
    for (TaskPacker.Span span :
        packer.pack(costs, i -> readsValues ? findAffinityKey(items.get(i)) : null)) {
      List<P> taskItems = new ArrayList<>(items.subList(span.from(), span.to()));
      LocalityCounter locality = new LocalityCounter();
      if (readsValues && isRemote) {
        taskItems.forEach(item -> scan.collectRanges(item, locality));
      }
      taskInputs.add(new TaskInput<>(taskItems, locality.getPreferredHosts()));
    }
  }

  List<TaskInput<P>> getTaskInputs() {
    return taskInputs;
  }

  /**
   * Aggregates stragglers, shared diffs and zip checksums, and returns the results for each task.
   */
  List<PartialResults> runPartialAggregation() throws IOException {
    NavigableMap<Integer, Serializable> statesByItem = new TreeMap<>(knownStates);
    // The task that gets a failure as its state decides whether the file is missing.
    OnError onError = scan.options.ignoresMissingFiles() ? OnError.ROW : scan.options.onError();
    PartialAggregation stage = new PartialAggregation(executor, packer, onError);
    stragglers.forEach((index, aggregator) ->
        stage.add(
            aggregator,
            scan.getInputBytes(items.get(index)),
            state -> statesByItem.put(index, state)));
    for (DiffGroups.Group group : diffGroups) {
      stage.add(
          group.aggregator(),
          group.aggregator().getInputBytes(),
          state -> {
            // After a failure each item reads its own inputs, so that only those of the bad file
            // fail.
            if (state instanceof MultiDiffAggregator.State shared) {
              for (int i = 0; i < shared.comparisons().length; i++) {
                statesByItem.put(group.members().get(i).itemIndex(), shared.comparisons()[i]);
              }
              sharedStats.putStates(group.aggregator().getStats(), shared.stats());
            }
          });
    }
    if (scan.readsValues()) {
      addZipChecksums(stage, statesByItem);
    }
    stage.run();

    List<PartialResults> results = new ArrayList<>();
    int firstItem = 0;
    for (TaskInput<P> input : taskInputs) {
      Map<Integer, Serializable> states = new HashMap<>();
      for (var entry :
          statesByItem.subMap(firstItem, firstItem + input.items().size()).entrySet()) {
        states.put(entry.getKey() - firstItem, entry.getValue());
      }
      results.add(new PartialResults(states));
      firstItem += input.items().size();
    }
    return results;
  }

  /**
   * Returns, by item index, the aggregators that would leave other cores idle if one task ran them.
   */
  private Map<Integer, Aggregator<?>> findStragglers(long[] costs) {
    double remainingBytes = Arrays.stream(costs).asDoubleStream().sum();
    double minBytes = remainingBytes / packer.coreCount() / STRAGGLER_DIVISOR;
    Map<Integer, Aggregator<?>> found = new LinkedHashMap<>();
    for (int i = 0; i < costs.length; i++) {
      boolean isStraggler = costs[i] > minBytes && costs[i] > remainingBytes / packer.coreCount();
      remainingBytes -= (double) costs[i];
      Aggregator<?> aggregator = isStraggler ? scan.createAggregator(items.get(i)) : null;
      if (aggregator != null && aggregator.getSegmentCount() > 1 && aggregator.isSplittable()) {
        found.put(i, aggregator);
      }
    }
    return found;
  }

  /**
   * Checks the CRC of each zip entry that no single item reads completely. A mismatch fails the
   * items that read it.
   */
  private void addZipChecksums(PartialAggregation stage, Map<Integer, Serializable> statesByItem) {
    PartiallyReadZipEntries entries = new PartiallyReadZipEntries();
    RangeSink sink = entries.createSink();
    items.forEach(item -> scan.collectRanges(item, sink));
    Map<ByteSource, List<Integer>> readersByEntry = new LinkedHashMap<>();
    entries.findEntries().forEach(entry -> readersByEntry.put(entry, new ArrayList<>()));
    for (int i = 0; !readersByEntry.isEmpty() && i < items.size(); i++) {
      int index = i;
      scan.collectRanges(
          items.get(i),
          PartiallyReadZipEntries.createEntrySink(
              (entry, count) -> readersByEntry.getOrDefault(entry, new ArrayList<>()).add(index)));
    }
    Map<Integer, Predicate<ByteSource>> matchersByItem = new HashMap<>();
    readersByEntry
        .entrySet()
        .removeIf(it -> isVerifiedByReaders(it.getKey(), it.getValue(), matchersByItem));
    readersByEntry.forEach((entry, readers) ->
        stage.add(
            new ChecksumAggregator(entry),
            entry.length(),
            result -> {
              if (result instanceof FileReadException) {
                readers.forEach(index -> statesByItem.put(index, result));
              }
            }));
  }

  private boolean isVerifiedByReaders(
      ByteSource entry, List<Integer> readers, Map<Integer, Predicate<ByteSource>> matchersByItem) {
    return (sharedStats.areChecksumsVerified() && knownStates.keySet().containsAll(readers))
        || (readers.stream().distinct().count() == 1
            && matchersByItem
                .computeIfAbsent(
                    readers.get(0), index -> scan.matchVerifiedEntries(items.get(index)))
                .test(entry));
  }

  private long getDefaultTaskBytes(boolean isRemote) {
    Defaults defaults = scan.options.defaults();
    if (scan.returnsTensorData()) {
      return defaults.dataTaskBytes();
    }
    return isRemote ? REMOTE_AGGREGATE_TASK_BYTES : defaults.localTaskBytes();
  }

  /**
   * Tasks in this JVM can share an archive's compressed stream, once its seek index is complete.
   */
  private @Nullable Object findAffinityKey(P item) {
    Object key = scan.findAffinityKey(item);
    ArchiveMember stream = key instanceof FileSource source ? source.file().member() : null;
    return stream != null && !executor.isDistributed() && stream.isIndexed() ? null : key;
  }
}
