package io.tensorckpt.checkpoint;

import io.tensorckpt.format.FileMetadata;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.io.StoredFile;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.function.Function;
import java.util.function.Predicate;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/** Reads the headers of only those files that a selection needs, in a few parallel batches. */
final class HeaderLoader {
  private final DiscoveryFilter selection;
  private final Function<List<StoredFile>, List<FileScanResult>> inspector;
  private final Map<String, FileScanResult> headersByPath = new HashMap<>();
  private final Map<String, FileScanResult> unreferenced = new LinkedHashMap<>();
  private final Set<String> referencedPaths = new HashSet<>();

  HeaderLoader(
      List<StoredFile> files,
      DiscoveryFilter selection,
      Function<List<StoredFile>, List<FileScanResult>> inspector) {
    this.selection = selection;
    this.inspector = inspector;
    // An entry file may reference other files, as an index does.
    List<StoredFile> entryFiles = new ArrayList<>();
    List<StoredFile> others = new ArrayList<>();
    files.forEach(
        file -> (FormatReaders.mayReferenceOtherFiles(file) ? entryFiles : others).add(file));
    loadCandidates(
        entryFiles.stream()
            .filter(entryFile -> mayBeSelected(entryFile) && selection.file().test(entryFile)));

    // Any other entry file is needed only if it may reference a selected file.
    List<StoredFile> matchingFiles =
        others.stream().filter(this::isUnreferenced).filter(selection.file()).toList();
    Set<String> matchingAncestors = collectAncestors(matchingFiles.stream());
    Set<String> selectedAncestors =
        collectAncestors(matchingFiles.stream().filter(this::mayBeSelected));
    loadCandidates(
        entryFiles.stream()
            .filter(entryFile ->
                (mayBeSelected(entryFile) ? matchingAncestors : selectedAncestors)
                    .contains(entryFile.parentDirectory())));

    // A shard set or a directory of variables is selected as a whole if any of its files is.
    Set<String> groups =
        matchingFiles.stream().map(HeaderLoader::getGroupPath).collect(Collectors.toSet());
    loadCandidates(
        others.stream().filter(file -> mayBeSelected(file) && groups.contains(getGroupPath(file))));
    unreferenced.values().removeIf(inspection -> !isSelected(inspection));
    loadHeaders(
        unreferenced.values().stream()
            .flatMap(inspection -> inspection.metadata().parts().stream())
            .map(FileMetadata.Part::file));
  }

  /** Returns the parsed files that no other file references. */
  Collection<FileScanResult> unreferenced() {
    return unreferenced.values();
  }

  Collection<FileScanResult> headersByPath() {
    return headersByPath.values();
  }

  FileScanResult getHeader(StoredFile file) {
    return Objects.requireNonNull(headersByPath.get(file.path()));
  }

  boolean wasPruned(StoredFile file) {
    return !unreferenced.containsKey(file.path()) && !referencedPaths.contains(file.path());
  }

  private void loadCandidates(Stream<StoredFile> candidates) {
    List<StoredFile> files =
        candidates
            .filter(file -> isUnreferenced(file) && !headersByPath.containsKey(file.path()))
            .toList();
    loadHeaders(files.stream());
    for (StoredFile file : files) {
      // If two files reference each other, the first is the entry file.
      if (isUnreferenced(file)) {
        unreferenced.put(file.path(), getHeader(file));
        for (StoredFile member : getHeader(file).metadata().referencedFiles()) {
          referencedPaths.add(member.path());
          unreferenced.remove(member.path());
        }
      }
    }
  }

  private void loadHeaders(Stream<StoredFile> files) {
    Map<String, StoredFile> unreadFiles = new LinkedHashMap<>();
    files
        .filter(file -> !headersByPath.containsKey(file.path()))
        .forEach(file -> unreadFiles.put(file.path(), file));
    for (FileScanResult inspection : inspector.apply(new ArrayList<>(unreadFiles.values()))) {
      headersByPath.put(inspection.file().path(), inspection);
    }
  }

  private boolean isUnreferenced(StoredFile file) {
    return !referencedPaths.contains(file.path());
  }

  private boolean isSelected(FileScanResult inspection) {
    StoredFile file = inspection.file();
    return mayBeSelected(file)
        && (inspection.metadata().parts().isEmpty()
            || selection.file().test(file)
            || inspection.metadata().referencedFiles().stream().anyMatch(selection.file()));
  }

  private boolean mayBeSelected(StoredFile file) {
    return mayBeSelected(file, selection.path());
  }

  /** Returns whether {@code file} may belong to a checkpoint whose path passes {@code pathTest}. */
  static boolean mayBeSelected(StoredFile file, Predicate<String> pathTest) {
    return pathTest.test(file.path())
        || Grouping.listPossiblePaths(file).stream().anyMatch(pathTest);
  }

  private static String getGroupPath(StoredFile file) {
    return Grouping.listPossiblePaths(file).get(0);
  }

  private static Set<String> collectAncestors(Stream<StoredFile> files) {
    return files.flatMap(file -> PathUtils.listAncestors(file.path())).collect(Collectors.toSet());
  }
}
