package io.tensorckpt.scan;

import io.tensorckpt.checkpoint.FileListing;
import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.LocalityCounter;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.io.Threads;
import io.tensorckpt.option.InputOptions;
import io.tensorckpt.option.ReadOptions;
import java.io.Serializable;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * The listed files of a query, or a part of them that can be planned alone.
 *
 * @param loaded empty if the query has a table of pairs
 * @param base null unless the option {@code base} is set
 * @param pairs the rows of the option {@code pairsTable}
 * @param isPartial whether the query has other splits
 */
public record InputSplit(
    FileListing loaded, @Nullable FileListing base, List<ListedPair> pairs, boolean isPartial)
    implements Serializable {
  /** The pairs that have a path in common refer to one instance of its listing. */
  public record ListedPair(FileListing base, FileListing loaded) implements Serializable {}

  /** Lists the paths of {@code options}. It opens no file. */
  public static InputSplit list(ReadOptions options, FileAccess access) {
    InputOptions base = options.base();
    if (base != null && options.hasPairsTable()) {
      return new InputSplit(
          FileListing.merge(List.of()), null, listPairs(base.paths(), options, access), false);
    }
    return new InputSplit(
        new FileListing(options.loaded().paths(), access, options.ignoresMissingFiles()),
        base == null ? null : new FileListing(base.paths(), access, false),
        List.of(),
        false);
  }

  private static List<ListedPair> listPairs(
      List<String> basePaths, ReadOptions options, FileAccess access) {
    List<String> loadedPaths = options.loaded().paths();
    List<String> paths =
        Stream.concat(basePaths.stream(), loadedPaths.stream()).distinct().toList();
    List<FileListing> listings =
        access
            .threads()
            .map(
                Threads.MAX_CONCURRENT_REQUESTS,
                paths,
                path -> new FileListing(List.of(path), access, options.ignoresMissingFiles()));
    // Paths that are spelled differently may list the same files.
    Map<Object, FileListing> listingsByFiles = new HashMap<>();
    Map<String, FileListing> listingsByPath = new HashMap<>();
    for (int i = 0; i < paths.size(); i++) {
      FileListing listing = listings.get(i);
      Object key = List.of(listing.files(), listing.searchedPaths());
      listingsByPath.put(paths.get(i), listingsByFiles.computeIfAbsent(key, absent -> listing));
    }
    return IntStream.range(0, loadedPaths.size())
        .mapToObj(i ->
            new ListedPair(
                Objects.requireNonNull(listingsByPath.get(basePaths.get(i))),
                Objects.requireNonNull(listingsByPath.get(loadedPaths.get(i)))))
        .filter(pair -> !pair.base.isEmpty() && !pair.loaded.isEmpty())
        .distinct()
        .toList();
  }

  /** Returns the files of all listings. A file that several pairs read is returned once. */
  public Stream<StoredFile> streamFiles() {
    return Stream.concat(
            Stream.of(loaded, base).filter(Objects::nonNull),
            pairs.stream().flatMap(pair -> Stream.of(pair.base, pair.loaded)))
        .distinct()
        .flatMap(listing -> listing.files().stream());
  }

  /** Returns the hosts that store most of the files' bytes, best first. */
  public List<String> getPreferredHosts() {
    LocalityCounter locality = new LocalityCounter();
    streamFiles().forEach(file -> locality.accept(file.toRange()));
    return locality.getPreferredHosts();
  }
}
