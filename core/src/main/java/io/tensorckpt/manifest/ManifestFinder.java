package io.tensorckpt.manifest;

import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.io.Threads;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.TreeMap;
import java.util.function.Function;
import java.util.function.Predicate;
import java.util.stream.Stream;

/** Finds and parses the manifests of a set of files. A manifest that is invalid has a failure. */
public record ManifestFinder(FileAccess access) {
  /** How many directories above a model's own are searched, as for a pipeline's component. */
  private static final int MAX_ANCESTOR_COUNT = 3;

  /** Returns whether a file of this name may be a list of digests or a signature. */
  public static boolean isManifestName(String name) {
    return ChecksumList.isFileName(name) || name.endsWith(ModelSignature.EXTENSION);
  }

  /** Returns {@code directory} and those of its ancestors whose manifests may cover it. */
  public static Stream<String> listSearchDirectories(String directory) {
    return Stream.concat(Stream.of(directory), PathUtils.listAncestors(directory))
        .limit(MAX_ANCESTOR_COUNT + 1)
        // The remaining ancestors are parts of the scheme.
        .filter(it -> !it.endsWith(":") && !it.endsWith(":/"));
  }

  /** Returns the paths that the manifests of a whole {@code directory} have by default. */
  public static Stream<String> listDirectoryManifests(String directory) {
    return Stream.of(ChecksumList.DEFAULT_NAME, ModelSignature.DEFAULT_NAME)
        .map(name -> PathUtils.resolve(directory, name));
  }

  /** Returns the paths that the manifests of the single file at {@code path} have by default. */
  public static Stream<String> listFileManifests(String path) {
    return Stream.of(path + ChecksumList.EXTENSION, path + ModelSignature.EXTENSION);
  }

  /**
   * Returns the manifests that may cover {@code files}.
   *
   * @param files manifests among them are parsed
   * @param candidatePaths other paths at which a manifest may exist
   * @param directories those that may be the target of a Hub download
   */
  public List<Manifest> findManifests(
      Collection<StoredFile> files,
      Collection<String> candidatePaths,
      Collection<String> directories) {
    List<Manifest> manifests = new ArrayList<>(HubManifests.findInListing(files));
    manifests.addAll(BlobStores.findManifests(files));
    manifests.addAll(HubManifests.findCachedTrees(files, access));
    manifests.addAll(findDownloads(files, directories));
    Map<String, StoredFile> manifestFiles = new TreeMap<>();
    Stream.concat(files.stream(), mapConcurrently(candidatePaths, this::probeFile).stream())
        .filter(file -> isManifestName(file.name()))
        .forEach(file -> manifestFiles.putIfAbsent(file.path(), file));
    manifests.addAll(mapConcurrently(manifestFiles.values(), this::parseManifest));
    return manifests;
  }

  private List<Manifest> findDownloads(
      Collection<StoredFile> files, Collection<String> directories) {
    Map<String, List<StoredFile>> filesByDirectory = new TreeMap<>();
    mapConcurrently(directories, directory -> Optional.of(directory).filter(this::isDownload))
        .forEach(directory -> filesByDirectory.put(directory, new ArrayList<>()));
    for (StoredFile file : filesByDirectory.isEmpty() ? List.<StoredFile>of() : files) {
      PathUtils.listAncestors(file.path())
          .map(filesByDirectory::get)
          .filter(Objects::nonNull)
          .forEach(descendants -> descendants.add(file));
    }
    return mapConcurrently(
        filesByDirectory.entrySet(),
        entry -> Optional.of(HubManifests.readDownload(entry.getKey(), entry.getValue(), access)));
  }

  private Optional<Manifest> parseManifest(StoredFile file) {
    boolean isSignature = file.name().endsWith(ModelSignature.EXTENSION);
    try {
      byte[] content = ManifestFiles.readContent(file, access);
      Predicate<String> fileExists = path -> probeFile(path).isPresent();
      return isSignature
          ? ModelSignature.parse(file.path(), content, fileExists)
          : ChecksumList.parse(file.path(), content, fileExists);
    } catch (IOException | InvalidDataException | FileReadException e) {
      Manifest.Kind kind = isSignature ? Manifest.Kind.SIGNATURE : Manifest.Kind.CHECKSUM_LIST;
      return Optional.of(Manifest.ofFailure(kind, file.path(), e));
    }
  }

  /** A user may have access to a model and not to the paths around it, so that is no failure. */
  private Optional<StoredFile> probeFile(String path) {
    try {
      return access.findFile(path);
    } catch (IOException | FileReadException e) {
      return Optional.empty();
    }
  }

  private boolean isDownload(String directory) {
    try {
      return access.isDirectory(HubManifests.getDownloadDirectory(directory));
    } catch (IOException | FileReadException e) {
      return false;
    }
  }

  private <T, R> List<R> mapConcurrently(Collection<T> items, Function<T, Optional<R>> action) {
    int threadCount =
        access.hasAccessedRemote() ? Threads.MAX_CONCURRENT_REQUESTS : Threads.CORE_COUNT;
    return access.threads().map(threadCount, List.copyOf(items), action).stream()
        .flatMap(Optional::stream)
        .toList();
  }
}
