package io.tensorckpt.checkpoint;

import io.tensorckpt.io.PathUtils;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.manifest.ManifestFinder;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.stream.Collectors;

/**
 * Finds the files that a path filter or a batch omits, although a selected model's verdict needs
 * them.
 */
public final class PrunedSidecars {
  private PrunedSidecars() {}

  /**
   * Returns the sidecars of the checkpoints of {@code found}, and the manifests above them.
   *
   * @param listedFiles the input of the discovery that returned {@code found}
   */
  public static List<StoredFile> find(List<StoredFile> listedFiles, DiscoveryResult found) {
    Set<String> selectedDirectories =
        found.checkpoints().stream().map(Checkpoint::directory).collect(Collectors.toSet());
    Set<String> manifestDirectories =
        selectedDirectories.stream().flatMap(PathUtils::listAncestors).collect(Collectors.toSet());
    Set<String> modelPaths =
        listedFiles.stream()
            .filter(FormatReaders::hasModelExtension)
            .map(StoredFile::path)
            .collect(Collectors.toSet());
    Set<String> modelDirectories = new HashSet<>(selectedDirectories);
    modelPaths.forEach(path -> modelDirectories.add(PathUtils.getParent(path)));
    Set<String> excludedPaths =
        found.files().stream().map(StoredFile::path).collect(Collectors.toCollection(HashSet::new));
    List<String> omittedModelPaths =
        modelPaths.stream().filter(path -> !excludedPaths.contains(path)).toList();
    excludedPaths.addAll(omittedModelPaths);
    omittedModelPaths.stream()
        .flatMap(ManifestFinder::listFileManifests)
        .forEach(excludedPaths::add);
    return listedFiles.stream()
        .filter(file -> !excludedPaths.contains(file.path()))
        .filter(file -> !ArchiveOpener.hasArchiveExtension(file.path()))
        .filter(file ->
            (ManifestFinder.isManifestName(file.name())
                    && manifestDirectories.contains(file.parentDirectory()))
                || PathUtils.listAncestors(file.path())
                    .filter(modelDirectories::contains)
                    .limit(1)
                    .anyMatch(selectedDirectories::contains))
        .toList();
  }
}
