package io.tensorckpt.scan;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.checkpoint.DiscoveryResult;
import io.tensorckpt.checkpoint.FileListing;
import io.tensorckpt.checkpoint.pair.Pair;
import io.tensorckpt.io.Threads;
import io.tensorckpt.option.InputOptions;
import io.tensorckpt.option.ReadOptions;
import io.tensorckpt.scan.InputSplit.ListedPair;
import io.tensorckpt.scan.RunPlanner.StepPair;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.function.BiFunction;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** Pairs the checkpoints of each row of the option {@code pairsTable}. */
final class TablePairs {
  /** A listing with one side's options. Listings are compared by identity. */
  private record Side(InputOptions input, FileListing listing) {}

  private record ListedFile(FileListing listing, String path) {}

  private TablePairs() {}

  /**
   * @param pairRow pairs the loaded checkpoints of one row with those of its base
   */
  static List<StepPair> pairRows(
      CheckpointFinder finder,
      BiFunction<DiscoveryResult, DiscoveryResult, List<StepPair>> pairRow) {
    ReadOptions options = finder.getOptions();
    // With equal options, a model that is loaded in one row and the base in another is parsed once.
    InputOptions loadedInput = options.loaded().withoutPaths();
    InputOptions baseInput = Objects.requireNonNull(options.base()).withoutPaths();
    List<ListedPair> rows =
        Objects.requireNonNullElseGet(
                finder.getSplit(), () -> InputSplit.list(options, finder.getAccess()))
            .pairs()
            .stream()
            .filter(row -> finder.maySelect(row.loaded()))
            .toList();
    Map<Side, DiscoveryResult> resultsBySide =
        discoverSides(
            rows.stream()
                .flatMap(row ->
                    Stream.of(new Side(loadedInput, row.loaded()), new Side(baseInput, row.base())))
                .distinct()
                .toList(),
            finder);
    // A directory and the file in it are different paths of one checkpoint.
    Map<List<?>, StepPair> pairsByPaths = new LinkedHashMap<>();
    for (ListedPair row : rows) {
      DiscoveryResult loaded =
          Objects.requireNonNull(resultsBySide.get(new Side(loadedInput, row.loaded())));
      DiscoveryResult base =
          Objects.requireNonNull(resultsBySide.get(new Side(baseInput, row.base())));
      boolean isDeleted = options.ignoresMissingFiles() && base.checkpoints().isEmpty();
      if (!loaded.checkpoints().isEmpty() && !isDeleted) {
        for (StepPair resolved : pairRow.apply(loaded, base)) {
          Pair pair = resolved.pair();
          // Having no counterpart is a result of one row, and other rows may be in other tasks.
          pairsByPaths.putIfAbsent(
              pair.loaded() != null && pair.base() != null
                  ? List.of(pair.loaded().path(), pair.base().path())
                  : List.of(row, getPath(pair.loaded()), getPath(pair.base())),
              resolved);
        }
      }
    }
    return List.copyOf(pairsByPaths.values());
  }

  /** Groups the rows that may name the same pair, which only one planner can deduplicate. */
  static List<List<ListedPair>> groupOverlappingRows(List<ListedPair> rows) {
    List<ListedFile> files =
        rows.stream()
            .flatMap(row -> Stream.of(row.base(), row.loaded()))
            .distinct()
            .flatMap(
                listing -> listing.files().stream().map(it -> new ListedFile(listing, it.path())))
            .toList();
    Map<FileListing, FileListing> representatives = new HashMap<>();
    for (List<ListedFile> component :
        PairGraph.listComponents(files, ListedFile::listing, ListedFile::path)) {
      component.forEach(file -> representatives.put(file.listing, component.get(0).listing));
    }
    Map<ListedPair, List<ListedPair>> groups = new LinkedHashMap<>();
    for (ListedPair row : rows) {
      ListedPair key =
          new ListedPair(
              representatives.getOrDefault(row.base(), row.base()),
              representatives.getOrDefault(row.loaded(), row.loaded()));
      groups.computeIfAbsent(key, absent -> new ArrayList<>()).add(row);
    }
    return List.copyOf(groups.values());
  }

  private static Map<Side, DiscoveryResult> discoverSides(
      List<Side> sides, CheckpointFinder finder) {
    int threadCount = finder.getAccess().hasAccessedRemote() ? Threads.MAX_CONCURRENT_REQUESTS : 1;
    List<DiscoveryResult> stored =
        finder
            .getAccess()
            .threads()
            .map(
                threadCount,
                sides,
                side -> finder.findStored(side.input, side.listing, path -> true));
    Map<Side, DiscoveryResult> results = new HashMap<>();
    for (int i = 0; i < sides.size(); i++) {
      results.put(sides.get(i), finder.transformAll(stored.get(i), sides.get(i).input));
    }
    return results;
  }

  private static String getPath(@Nullable Checkpoint checkpoint) {
    return checkpoint == null ? "" : checkpoint.path();
  }
}
