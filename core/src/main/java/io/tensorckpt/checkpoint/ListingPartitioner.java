package io.tensorckpt.checkpoint;

import io.tensorckpt.format.ConfigFiles;
import io.tensorckpt.format.index.HubFileNames;
import io.tensorckpt.format.index.ShardName;
import io.tensorckpt.format.megatron.MegatronFileNames;
import io.tensorckpt.format.ollama.OllamaManifestFormat;
import io.tensorckpt.format.paddle.PaddleFiles;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.io.Threads;
import io.tensorckpt.manifest.ManifestFinder;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.function.Function;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/**
 * Divides a listing into parts that can be discovered and audited independently, with the same
 * result as the whole. A part is typically one model's directory.
 *
 * <p>A rule of discovery or of an audit that relates a file to others with a different stem needs a
 * case in {@link #relatesToSubtree}.
 */
public final class ListingPartitioner {
  /** Parses the headers of a part. */
  public interface Probe {
    CheckpointDiscovery discover(FileListing part);
  }

  private static final class Directory {
    final List<StoredFile> files = new ArrayList<>();
    final List<String> children = new ArrayList<>();
  }

  private final FileListing listing;
  private final int maxUndividedCount;
  private final Map<String, Directory> directories = new HashMap<>();
  private final Set<String> searchedPaths;
  private final List<FileListing> parts;

  /** The directories whose own files are in other parts than the files below them. */
  private final Set<String> dividedDirectories = new HashSet<>();

  /**
   * Divides {@code listing} by file names, without I/O.
   *
   * @param maxUndividedCount a directory with at most this many parts stays whole, if dividing it
   *     would need a probe
   */
  public ListingPartitioner(FileListing listing, int maxUndividedCount) {
    this.listing = listing;
    this.maxUndividedCount = maxUndividedCount;
    searchedPaths = Set.copyOf(listing.searchedPaths());
    directories.put("", new Directory());
    listing.files().forEach(file -> getDirectory(file.parentDirectory()).files.add(file));
    parts = divideSubtree("").stream().map(listing::createPart).toList();
  }

  /** Returns the number of parts in which {@code selection} may select a checkpoint. */
  public long countSelectedParts(DiscoveryFilter selection) {
    return parts.stream()
        .filter(part -> part.maySelect(selection.path()))
        .filter(part -> part.files().stream().anyMatch(selection.file()))
        .count();
  }

  /**
   * Returns the parts, each with what discovery needs to know about the others. That takes a probe
   * of about one part for each divided directory. There must be at least one part.
   */
  public List<FileListing> finishParts(Probe probe, Threads threads) {
    Map<String, List<FileListing>> partsByDirectory =
        indexParts(file -> Stream.of(file.parentDirectory()));
    Set<String> readableDirectories = new HashSet<>();
    threads
        .map(
            Threads.CORE_COUNT,
            List.copyOf(dividedDirectories),
            directory ->
                Optional.of(directory)
                    .filter(it ->
                        partsByDirectory.getOrDefault(it, List.of()).stream()
                            .anyMatch(part -> probe.discover(part).isReadableDirectory(it))))
        .forEach(directory -> directory.ifPresent(readableDirectories::add));
    parts.forEach(part -> part.addReadableAncestors(readableDirectories));
    for (String directory : dividedDirectories) {
      partsByDirectory
          .getOrDefault(directory, List.of())
          .forEach(part -> part.addDividedDirectory(directory));
    }
    assignSearchedPaths(probe);
    parts.get(0).addListingFailures(listing);
    return parts;
  }

  /** Gives each path that may hold no checkpoint to one part, which then reports that. */
  private void assignSearchedPaths(Probe probe) {
    Map<String, List<FileListing>> partsByPath =
        indexParts(file -> listPathAndAncestors(file.path()));
    Set<String> unlistablePaths =
        listing.getListingFailures().stream()
            .flatMap(failure -> listPathAndAncestors(failure.file()))
            .collect(Collectors.toSet());
    Map<String, FileListing> ownersByPath = new LinkedHashMap<>();
    for (String path : listing.searchedPaths()) {
      List<String> targets = listing.listTargets(path);
      List<FileListing> candidates =
          targets.stream()
              .flatMap(target -> partsByPath.getOrDefault(target, List.of()).stream())
              .distinct()
              .toList();
      if (listing.hasGlob(path)) {
        candidates.forEach(part -> part.addGlob(path));
      }
      boolean hasCheckpoint =
          targets.stream().anyMatch(unlistablePaths::contains)
              || (candidates.size() > 1
                  && candidates.stream()
                      .anyMatch(part -> probe.discover(part).hasCheckpointIn(targets)));
      if (!hasCheckpoint) {
        ownersByPath.put(path, candidates.isEmpty() ? parts.get(0) : candidates.get(0));
      }
    }
    ownersByPath.forEach((path, part) -> part.addSearchedPath(path, listing));
  }

  private static Stream<String> listPathAndAncestors(String path) {
    return Stream.concat(Stream.of(path), PathUtils.listAncestors(path));
  }

  private Map<String, List<FileListing>> indexParts(Function<StoredFile, Stream<String>> listKeys) {
    Map<String, List<FileListing>> partsByKey = new HashMap<>();
    for (FileListing part : parts) {
      part.files().stream()
          .flatMap(listKeys)
          .distinct()
          .forEach(key -> partsByKey.computeIfAbsent(key, absent -> new ArrayList<>()).add(part));
    }
    return partsByKey;
  }

  private Directory getDirectory(String path) {
    Directory directory = directories.get(path);
    if (directory == null) {
      directory = new Directory();
      directories.put(path, directory);
      getDirectory(PathUtils.getParent(path)).children.add(path);
    }
    return directory;
  }

  private List<List<StoredFile>> divideSubtree(String path) {
    Directory directory = getDirectory(path);
    if (directory.files.stream().noneMatch(ListingPartitioner::relatesToSubtree)
        && !isOllamaStore(path, directory)
        && directory.children.stream().noneMatch(MegatronFileNames::isRankDirectory)) {
      List<List<StoredFile>> groups = new ArrayList<>(groupByStem(directory.files));
      directory.children.forEach(child -> groups.addAll(divideSubtree(child)));
      if (directory.files.isEmpty() && !searchedPaths.contains(path)) {
        return groups;
      } else if (groups.size() > Math.max(1, maxUndividedCount)) {
        dividedDirectories.add(path);
        return groups;
      }
    }
    return new ArrayList<>(List.of(streamSubtree(path).toList()));
  }

  private static boolean isOllamaStore(String path, Directory directory) {
    return directory.children.stream().anyMatch(OllamaManifestFormat::isManifestDirectory)
        && directory.children.contains(path + "/blobs");
  }

  private Stream<StoredFile> streamSubtree(String path) {
    Directory directory = getDirectory(path);
    return Stream.concat(
        directory.files.stream(), directory.children.stream().flatMap(this::streamSubtree));
  }

  /** The files without a model file of their stem stay together, as Paddle's variables must. */
  private static Collection<List<StoredFile>> groupByStem(List<StoredFile> files) {
    Set<String> modelStems =
        files.stream()
            .filter(file ->
                FormatReaders.hasModelExtension(file)
                    || ArchiveOpener.hasArchiveExtension(file.path()))
            .map(file -> PathUtils.getStem(file.name()))
            .collect(Collectors.toSet());
    Map<String, List<StoredFile>> filesByStem = new LinkedHashMap<>();
    for (StoredFile file : files) {
      String stem = PathUtils.getStem(file.name());
      filesByStem
          .computeIfAbsent(modelStems.contains(stem) ? stem : "", key -> new ArrayList<>())
          .add(file);
    }
    return filesByStem.values();
  }

  /** Returns whether the file can affect the result for any file in or below its directory. */
  private static boolean relatesToSubtree(StoredFile file) {
    String name = file.name();
    return name.equals(ConfigFiles.MODEL_CONFIG)
        || HubFileNames.isPytorchModel(name)
        || FormatReaders.mayReferenceOtherFiles(file)
        || ShardName.of(file).isPresent()
        || RankSet.of(file).isPresent()
        || PaddleFiles.isProgramFileName(name)
        || PaddleFiles.isGeneratedVariableName(name)
        || UnreadWeights.isArrayStoreMarker(name)
        || ManifestFinder.isManifestName(name);
  }
}
