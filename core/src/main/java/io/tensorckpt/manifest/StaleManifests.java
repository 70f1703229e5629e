package io.tensorckpt.manifest;

import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.io.StoredFile;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Set;
import java.util.TreeSet;
import java.util.stream.Stream;

/** Finds the manifests that a write has invalidated. */
public final class StaleManifests {
  private StaleManifests() {}

  /**
   * Returns a message for each manifest that lists a replaced or removed file, and for each
   * signature that does not cover a new one.
   *
   * @param changedPaths the files that the write created, replaced or removed
   */
  public static List<String> describe(Collection<String> changedPaths, FileAccess access) {
    // A removed file has no status, and only the paths are compared.
    List<StoredFile> files =
        changedPaths.stream().distinct().map(path -> new StoredFile(path, 1, 0, "", null)).toList();
    Set<String> directories = new TreeSet<>();
    files.forEach(file ->
        ManifestFinder.listSearchDirectories(file.parentDirectory()).forEach(directories::add));
    List<String> candidatePaths =
        Stream.concat(
                directories.stream().flatMap(ManifestFinder::listDirectoryManifests),
                changedPaths.stream().flatMap(ManifestFinder::listFileManifests))
            .toList();
    List<String> messages = new ArrayList<>();
    for (Manifest manifest :
        new ManifestFinder(access).findManifests(files, candidatePaths, directories)) {
      if (files.stream().anyMatch(file -> isInvalidatedBy(manifest, file))) {
        messages.add(
            manifest.path()
                + " describes the files before this write, so verification may now fail; "
                + (manifest.kind() == Manifest.Kind.SIGNATURE
                    ? "sign the model again, or delete it"
                    : manifest.kind() == Manifest.Kind.CHECKSUM_LIST
                        ? "create it again, or delete it"
                        : "delete it, or write to another directory next time"));
      }
    }
    return messages;
  }

  private static boolean isInvalidatedBy(Manifest manifest, StoredFile file) {
    ModelSignature signature = manifest.signature();
    return manifest.digests().containsKey(file.path())
        || (signature != null
            && !signature.isSingleFile()
            && PathUtils.isWithin(file.path(), signature.getRoot())
            && !signature.isExempt(file));
  }
}
