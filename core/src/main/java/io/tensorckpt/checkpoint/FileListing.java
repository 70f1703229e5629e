package io.tensorckpt.checkpoint;

import io.tensorckpt.format.dcp.DcpFileNames;
import io.tensorckpt.format.jax.OrbaxFileNames;
import io.tensorckpt.format.megatron.MegatronFileNames;
import io.tensorckpt.format.tensorflow.BundleFormat;
import io.tensorckpt.io.DirectoryFilter;
import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.io.StoredFile;
import java.io.IOException;
import java.io.Serializable;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Comparator;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import java.util.TreeMap;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Predicate;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * Expands the user's paths, directories and globs to files, without opening any. A task may receive
 * a part of a listing, and discover that.
 */
public final class FileListing implements DirectoryFilter, Serializable {
  private static final long serialVersionUID = 1;

  private final Map<String, StoredFile> files =
      new TreeMap<>((Comparator<String> & Serializable) NaturalOrder::compare);
  private final Set<String> explicitPaths = new HashSet<>();
  private final Set<String> pathsInListedDirectories = new HashSet<>();
  private final Set<String> variableOnlyPaths = new HashSet<>();
  private final Map<String, List<String>> matchesByGlob = new HashMap<>();
  private final Set<String> globs = new HashSet<>();
  private final List<String> searchedPaths = new ArrayList<>();
  private final Map<String, FileReadException> forbidden = new ConcurrentHashMap<>();

  /** The ancestors of a part's files that hold readable weights in other parts. */
  private final Set<String> readableAncestors = new HashSet<>();

  /** The directories of a part's files that have other parts in or below them. */
  private final Set<String> dividedDirectories = new HashSet<>();

  private @Nullable String root;

  /** Whether the paths name one file in all. If it is an archive, it becomes the root. */
  private boolean isSingleFile;

  /** Null after deserialization, until discovery makes its copy. */
  private transient @Nullable FileAccess access;

  private FileListing() {}

  /**
   * @param ignoresMissingPaths whether to skip a path that does not exist, instead of throwing
   */
  public FileListing(List<String> paths, FileAccess access, boolean ignoresMissingPaths) {
    this.access = access;
    List<String> qualified = paths.stream().map(this::qualify).toList();
    ArchiveOpener.mountEnclosingArchives(qualified, access);
    List<Optional<List<StoredFile>>> found = access.findFilesForEach(qualified, this);
    for (int i = 0; i < qualified.size(); i++) {
      String path = qualified.get(i);
      if (found.get(i).isPresent()) {
        addLiteral(path, found.get(i).get());
      } else if (!addPattern(path)) {
        if (ignoresMissingPaths) {
          continue;
        }
        throw new FileReadException(path, "the path does not exist" + formatHubHint(path));
      }
      if (found.get(i).isPresent() && files.containsKey(path)) {
        explicitPaths.add(path);
      } else {
        searchedPaths.add(path);
      }
    }
    if (files.isEmpty() && !forbidden.isEmpty()) {
      throw forbidden.values().iterator().next();
    }
    forbidden.keySet().forEach(this::widenRoot);
    isSingleFile = files.size() == 1 && pathsInListedDirectories.isEmpty() && forbidden.isEmpty();
  }

  /** Returns the union of parts of one listing. */
  public static FileListing merge(List<FileListing> parts) {
    FileListing merged = new FileListing();
    for (FileListing part : parts) {
      part.files.values().forEach(file -> merged.copyFile(file, part));
      merged.searchedPaths.addAll(part.searchedPaths);
      merged.matchesByGlob.putAll(part.matchesByGlob);
      merged.globs.addAll(part.globs);
      merged.forbidden.putAll(part.forbidden);
      merged.readableAncestors.addAll(part.readableAncestors);
      merged.dividedDirectories.addAll(part.dividedDirectories);
      merged.root = part.root;
      merged.isSingleFile = part.isSingleFile;
    }
    return merged;
  }

  /** Returns a copy that one discovery may modify. */
  FileListing copy(FileAccess newAccess) {
    FileListing copy = merge(List.of(this));
    copy.access = newAccess;
    return copy;
  }

  /** Returns a listing of only {@code partFiles}, without searched paths and failures. */
  FileListing createPart(List<StoredFile> partFiles) {
    FileListing part = new FileListing();
    partFiles.forEach(file -> part.copyFile(file, this));
    part.root = root;
    part.isSingleFile = isSingleFile;
    return part;
  }

  private void copyFile(StoredFile file, FileListing source) {
    files.put(file.path(), file);
    if (source.isExplicit(file)) {
      explicitPaths.add(file.path());
    }
    if (source.isInListedDirectory(file)) {
      pathsInListedDirectories.add(file.path());
    }
    if (source.isListedOnlyAsVariable(file)) {
      variableOnlyPaths.add(file.path());
    }
  }

  void addSearchedPath(String path, FileListing source) {
    searchedPaths.add(path);
    Optional.ofNullable(source.matchesByGlob.get(path))
        .ifPresent(matches -> matchesByGlob.put(path, matches));
  }

  void addGlob(String glob) {
    globs.add(glob);
  }

  void addListingFailures(FileListing source) {
    forbidden.putAll(source.forbidden);
  }

  void addReadableAncestors(Set<String> readableDirectories) {
    files.keySet().stream()
        .flatMap(PathUtils::listAncestors)
        .filter(readableDirectories::contains)
        .forEach(readableAncestors::add);
  }

  void addDividedDirectory(String directory) {
    dividedDirectories.add(directory);
  }

  Set<String> getDividedDirectories() {
    return dividedDirectories;
  }

  Set<String> getReadableAncestors() {
    return readableAncestors;
  }

  /** Returns whether there is no path, or all were ignored as missing. */
  public boolean isEmpty() {
    return !maySelect(path -> true);
  }

  /** Returns whether discovery may find anything, even a failure, that passes {@code pathTest}. */
  public boolean maySelect(Predicate<String> pathTest) {
    return !forbidden.isEmpty()
        || searchedPaths.stream().anyMatch(pathTest)
        || files.values().stream()
            .anyMatch(file -> ArchiveOpener.mayBeArchive(file, isExplicit(file)))
        || files.values().stream().anyMatch(file -> HeaderLoader.mayBeSelected(file, pathTest));
  }

  /**
   * Returns the directories whose files a listed file may reference, although they are not listed.
   */
  public Stream<String> streamUnlistedDirectories() {
    return files.values().stream()
        .filter(file -> !isInListedDirectory(file) && FormatReaders.mayReferenceOtherFiles(file))
        .map(StoredFile::parentDirectory)
        .distinct();
  }

  @Override
  public boolean shouldDescend(String directoryName) {
    return isVisible(directoryName);
  }

  @Override
  public void onPermissionDenied(FileReadException failure) {
    forbidden.put(failure.file(), failure);
  }

  /** Returns one failure for each path that could not be listed. */
  Collection<FileReadException> getListingFailures() {
    return forbidden.values();
  }

  FileAccess access() {
    return Objects.requireNonNull(access);
  }

  void retain(Predicate<StoredFile> filter) {
    files.values().removeIf(filter.negate());
  }

  /** Replaces each archive by its members, as if it had been a directory. */
  void expandArchives(ArchiveOpener archives) {
    archives
        .openAll(files(), this::isExplicit)
        .forEach((archive, members) -> {
          String path = archive.path();
          if (ArchiveOpener.isContent(archive, members)) {
            files.put(path, members.get(0));
            return;
          }
          files.remove(path);
          if (explicitPaths.remove(path)) {
            searchedPaths.add(path);
          }
          root = isSingleFile ? path : root;
          addLiteral(
              path,
              members.stream()
                  .filter(it -> acceptsFile(it.path().substring(path.length() + 1)))
                  .toList());
        });
  }

  /** Returns the files in natural order. */
  public List<StoredFile> files() {
    return List.copyOf(files.values());
  }

  /** Returns whether the user gave this file's own path, in which case it must be a checkpoint. */
  boolean isExplicit(StoredFile file) {
    return explicitPaths.contains(file.path());
  }

  /** Returns whether the file's whole directory was listed, so that an absent shard is missing. */
  boolean isInListedDirectory(StoredFile file) {
    return pathsInListedDirectories.contains(file.path());
  }

  /** Returns whether the file was listed only because of a {@code {variables}} path. */
  boolean isListedOnlyAsVariable(StoredFile file) {
    return variableOnlyPaths.contains(file.path());
  }

  boolean hasGlob(String glob) {
    return globs.contains(glob);
  }

  /**
   * Returns the directory that {@code searchedPath} names. For a glob, it returns the matches, and
   * the paths that it had no permission to list.
   */
  List<String> listTargets(String searchedPath) {
    return matchesByGlob.getOrDefault(searchedPath, List.of(searchedPath.replaceAll("/$", "")));
  }

  /** Returns the given directories and globs, each of which must yield a checkpoint. */
  public List<String> searchedPaths() {
    return searchedPaths;
  }

  /** Returns the deepest common directory of all listed paths. */
  String root() {
    return root == null ? "" : root;
  }

  private String qualify(String path) {
    try {
      return access().qualify(path);
    } catch (IOException e) {
      throw FileReadException.of(path, e);
    }
  }

  /** Returns false if {@code path} matches nothing. */
  private boolean addPattern(String path) {
    Set<String> forbiddenBefore = Set.copyOf(forbidden.keySet());
    List<String> matches = new ArrayList<>();
    matchesByGlob.put(path, matches);
    globs.add(path);
    boolean matched;
    try {
      // TensorFlow identifies a checkpoint by the common prefix of its files.
      Optional<StoredFile> index = access().findFile(path + BundleFormat.INDEX);
      if (index.isPresent()) {
        matches.add(index.get().path());
        addLiteral(index.get().path(), List.of(index.get()));
        return true;
      }
      matched =
          PaddleVariableGrouping.isVariablesPath(path)
              ? addVariables(PathUtils.getParent(path))
              : addMatches(path, matches);
    } catch (IOException e) {
      throw FileReadException.of(path, e);
    }
    forbidden.keySet().stream().filter(it -> !forbiddenBefore.contains(it)).forEach(matches::add);
    if (PaddleVariableGrouping.isVariablesPath(path)) {
      matches.add(PathUtils.getParent(path));
    }
    return matched || forbidden.size() > forbiddenBefore.size();
  }

  /** Returns a hint if {@code path} looks like a Hugging Face repository ID, or else "". */
  private static String formatHubHint(String path) {
    String id =
        path.replaceFirst("^file:" + Pattern.quote(System.getProperty("user.dir")) + "/", "");
    return id.matches("\\w[\\w.-]*/\\w[\\w.-]*") && !Files.exists(Path.of(id).getParent())
        ? "; for a model on the Hugging Face Hub, write hf://" + id
        : "";
  }

  private boolean addMatches(String glob, List<String> matches) throws IOException {
    if (glob.chars().noneMatch(c -> "*?[{\\".indexOf(c) >= 0)) {
      return false;
    }
    access().expandGlob(glob, this).stream()
        .filter(match ->
            isVisible(PathUtils.getFileName(match))
                || PathUtils.getFileName(match).equals(PathUtils.getFileName(glob)))
        .forEach(matches::add);
    List<Optional<List<StoredFile>>> found = access().findFilesForEach(matches, this);
    for (int i = 0; i < matches.size(); i++) {
      String match = matches.get(i);
      found.get(i).ifPresent(matchedFiles -> addLiteral(match, matchedFiles));
    }
    return found.stream().anyMatch(Optional::isPresent);
  }

  private void addLiteral(String path, List<StoredFile> found) {
    boolean isFile = found.size() == 1 && found.get(0).path().equals(path);
    for (StoredFile file : found) {
      if (isFile || isVisible(file.name()) || file.name().equals(DcpFileNames.METADATA)) {
        files.put(file.path(), file);
        variableOnlyPaths.remove(file.path());
        // Megatron has a directory for each rank, so listing one of those lists no other rank.
        boolean isLoneRank =
            MegatronFileNames.isRankFile(file.path())
                && file.parentDirectory().equals(path.replaceFirst("/$", ""));
        if (!isFile && !isLoneRank) {
          pathsInListedDirectories.add(file.path());
        }
      }
    }
    widenRoot(isFile ? PathUtils.getParent(path) : path);
  }

  private boolean addVariables(String directory) throws IOException {
    Optional<List<StoredFile>> found = access().findFiles(directory, subdirectory -> false);
    for (StoredFile file : found.orElse(List.of())) {
      if (isVisible(file.name()) && files.putIfAbsent(file.path(), file) == null) {
        variableOnlyPaths.add(file.path());
      }
      pathsInListedDirectories.add(file.path());
    }
    widenRoot(directory);
    return found.isPresent();
  }

  private void widenRoot(String directory) {
    root = root == null ? directory : root;
    while (!root.isEmpty() && !PathUtils.isWithin(directory, root)) {
      root = PathUtils.getParent(root);
    }
  }

  private static boolean isVisible(String name) {
    return !name.startsWith(".") && !name.equals("_temporary") && !OrbaxFileNames.isTemporary(name);
  }
}
