package io.tensorckpt.scan;

import io.tensorckpt.aggregate.Aggregator;
import io.tensorckpt.io.FileRange;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.io.RangeSink;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.manifest.FileDigest;
import io.tensorckpt.option.OnError;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.ChecksummedSource;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.FailureKind;
import io.tensorckpt.tensor.Shape;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.SortedMap;
import java.util.TreeMap;
import java.util.function.Consumer;
import java.util.function.Predicate;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;

/**
 * Runs another scan, and computes the digests of files in the same read. All items of such a file
 * are evaluated by one task, in the order of their offsets.
 */
public final class DigestScan<P extends Serializable, T>
    extends Scan<DigestScan.Item<P>, DigestScan.Output<T>> {
  private static final long serialVersionUID = 1;

  /** A file to verify. Without digests, one task still reads all of it, for its CRC. */
  public record Request(StoredFile file, List<FileDigest> expectedDigests)
      implements Serializable {}

  /**
   * The result of a request.
   *
   * @param mismatches a description for each expected digest that differs
   * @param failure null if the whole file was read
   */
  public record Result(String path, Map<FileDigest, String> mismatches, @Nullable Failure failure)
      implements Serializable {}

  /**
   * The wrapped scan's items that mainly read the files of {@code requests}, in read order; or one
   * other item.
   */
  record Item<P>(List<Request> requests, List<Member<P>> members) implements Serializable {}

  /**
   * An item of the wrapped scan.
   *
   * @param index its position in the wrapped scan's plan
   * @param ranges what it reads of the requested files
   * @param isAlias whether it has the state of the previous member, as tied weights do
   */
  record Member<P>(P item, int index, List<FileRange> ranges, boolean isAlias)
      implements Serializable {}

  record Output<T>(List<T> records, List<Result> results) implements Serializable {
    void emit(Consumer<T> action, Consumer<Result> resultAction) {
      records.forEach(action);
      results.forEach(resultAction);
    }
  }

  private record OutputState<S>(S recordState, List<Result> results) implements Serializable {}

  private record OutputReducer<T, S>(ScanPlan.Reducer<T, S> recordReducer)
      implements ScanPlan.Reducer<Output<T>, OutputState<S>> {
    @Override
    public OutputState<S> createState() {
      return new OutputState<>(recordReducer.createState(), new ArrayList<>());
    }

    @Override
    public void add(OutputState<S> state, Output<T> output) {
      output.emit(record -> recordReducer.add(state.recordState, record), state.results::add);
    }
  }

  private final Scan<P, T> scan;
  private final transient List<Item<P>> items;
  private final long outputBytes;

  private DigestScan(ScanPlan<P, T> plan, List<Request> requests) {
    super(plan.getScan().options);
    scan = plan.getScan();
    items = DigestPlanner.planItems(plan, requests);
    outputBytes = scan.estimateRecordBytes() * (1 + plan.getItems().size() / items.size());
  }

  /** Like {@link ScanPlan#forEach}, and passes the result of each request to {@code results}. */
  public static <P extends Serializable, T> void forEach(
      ScanPlan<P, T> plan, List<Request> requests, Consumer<T> action, Consumer<Result> results) {
    if (requests.isEmpty()) {
      plan.forEach(action);
    } else {
      createPlan(plan, requests).forEach(output -> output.emit(action, results));
    }
  }

  /**
   * Like {@link ScanPlan#reduce}, and passes the result of each request to {@code results}. With
   * {@code onError=drop}, a corrupt file may have none.
   */
  public static <P extends Serializable, T, S> void reduce(
      ScanPlan<P, T> plan,
      List<Request> requests,
      ScanPlan.Reducer<T, S> reducer,
      Consumer<S> action,
      Consumer<Result> results) {
    if (requests.isEmpty()) {
      plan.reduce(reducer, action);
      return;
    }
    createPlan(plan, requests)
        .reduce(
            new OutputReducer<>(reducer),
            state -> {
              action.accept(state.recordState);
              state.results.forEach(results);
            });
  }

  private static <P extends Serializable, T> ScanPlan<Item<P>, Output<T>> createPlan(
      ScanPlan<P, T> plan, List<Request> requests) {
    return ScanPlan.of(new DigestScan<>(plan, requests), plan.getFinder());
  }

  @Override
  protected void plan(CheckpointFinder finder, Consumer<Item<P>> consumer) {
    items.forEach(consumer);
  }

  @Override
  protected Output<T> describe(Item<P> item, int recordIndex) {
    return new Output<>(
        item.members.stream().map(it -> scan.describe(it.item, 0)).toList(), List.of());
  }

  @Override
  protected Output<T> describeFailure(Item<P> item, Failure failure) {
    return new Output<>(
        item.members.stream().map(it -> scan.describeFailure(it.item, failure)).toList(),
        item.requests.stream().map(it -> new Result(it.file.path(), Map.of(), failure)).toList());
  }

  @Override
  public boolean readsValues() {
    return true;
  }

  @Override
  protected long estimateRecordBytes() {
    return outputBytes;
  }

  @Override
  protected List<TensorDescriptor> getInputs(Item<P> item) {
    if (item.requests.isEmpty()) {
      return scan.getInputs(item.members.get(0).item);
    }
    return listOuterFiles(item).stream()
        .map(file ->
            new TensorDescriptor(
                "", DType.UINT8, Shape.of(file.length()), ByteSource.of(file), file))
        .toList();
  }

  @Override
  protected long getInputBytes(Item<P> item) {
    return item.requests.isEmpty()
        ? scan.getInputBytes(item.members.get(0).item)
        : super.getInputBytes(item);
  }

  /** Returns the requested files, without the members of a requested archive. */
  private static List<StoredFile> listOuterFiles(Item<?> item) {
    List<StoredFile> files = item.requests.stream().map(Request::file).toList();
    Set<StoredFile> requested = new HashSet<>(files);
    return files.stream().filter(it -> it.listContainers().noneMatch(requested::contains)).toList();
  }

  @Override
  protected @Nullable Aggregator<?> createAggregator(Item<P> item) {
    return item.requests.isEmpty() ? scan.createAggregator(item.members.get(0).item) : null;
  }

  @Override
  protected Predicate<ByteSource> matchVerifiedEntries(Item<P> item) {
    Set<String> requestedPaths =
        item.requests.stream().map(it -> it.file.path()).collect(Collectors.toSet());
    return entry -> {
      String path = entry.getFirstFilePath();
      return requestedPaths.contains(path)
          || PathUtils.listAncestors(path).anyMatch(requestedPaths::contains);
    };
  }

  @Override
  protected void collectRanges(Item<P> item, RangeSink sink) {
    Map<StoredFile, Long> positionsByFile = new LinkedHashMap<>();
    listOuterFiles(item).forEach(file -> positionsByFile.put(file, 0L));
    for (Member<P> member : item.members) {
      for (FileRange range : member.ranges) {
        positionsByFile.computeIfPresent(
            range.file(),
            (file, position) -> {
              if (range.offset() > position) {
                sink.accept(new FileRange(file, position, range.offset() - position));
              }
              return Math.max(position, range.end());
            });
      }
      if (!member.isAlias) {
        scan.collectRanges(member.item, sink);
      }
    }
    positionsByFile.forEach(
        (file, position) -> sink.accept(new FileRange(file, position, file.length() - position)));
  }

  @Override
  protected List<Output<T>> evaluate(
      Item<P> item, ReadSession session, @Nullable Serializable state) {
    if (item.requests.isEmpty()) {
      return List.of(
          new Output<>(scan.evaluate(item.members.get(0).item, session, state), List.of()));
    }
    session.checksums().drain();
    SortedMap<Integer, List<T>> recordsByIndex = new TreeMap<>();
    List<Result> results;
    try (FileHashers hashers = new FileHashers(item.requests, session)) {
      for (int start = 0, end; start < item.members.size(); start = end) {
        end = start + 1;
        while (end < item.members.size() && item.members.get(end).isAlias) {
          end++;
        }
        hashers.startRanges(item.members.get(start).ranges);
        evaluateAliases(item.members.subList(start, end), session, recordsByIndex);
      }
      results = hashers.finish();
    }
    try {
      ChecksummedSource.completeEntries(session, matchVerifiedEntries(item));
    } catch (FileReadException e) {
      describeFailures(item.members, e, recordsByIndex);
    }
    return List.of(
        new Output<>(recordsByIndex.values().stream().flatMap(List::stream).toList(), results));
  }

  private void evaluateAliases(
      List<Member<P>> aliases, ReadSession session, Map<Integer, List<T>> recordsByIndex) {
    try {
      Aggregator<?> aggregator =
          aliases.size() > 1 ? scan.createAggregator(aliases.get(0).item) : null;
      Serializable state = aggregator == null ? null : aggregator.aggregateAll(session);
      aliases.forEach(it -> recordsByIndex.put(it.index, scan.evaluate(it.item, session, state)));
    } catch (FileReadException e) {
      describeFailures(aliases, e, recordsByIndex);
    }
  }

  /** A corrupt tensor does not keep the file's other tensors and its digest from being checked. */
  private void describeFailures(
      List<Member<P>> members, FileReadException cause, Map<Integer, List<T>> recordsByIndex) {
    if (cause.kind() == FailureKind.UNAVAILABLE || options.onError().shouldFail(cause)) {
      throw cause;
    }
    for (Member<P> member : members) {
      recordsByIndex.put(
          member.index,
          options.onError() == OnError.DROP
              ? List.of()
              : List.of(scan.describeFailure(member.item, Failure.of(cause))));
    }
  }
}
