package io.tensorckpt.scan;

import io.tensorckpt.io.PathUtils;
import io.tensorckpt.io.StoredFile;
import java.io.Serializable;
import java.time.Instant;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import org.apache.commons.codec.digest.DigestUtils;

/**
 * The totals of a checkpoint's files.
 *
 * @param modificationTime that of the newest file
 * @param version changes if a file is added, removed or modified
 */
public record CheckpointStatus(long size, Instant modificationTime, String version)
    implements Serializable {
  private static final int VERSION_LENGTH = 32;

  /**
   * Returns the status of each path in {@code filesByPath}.
   *
   * @param includesDirectories whether to add each ancestor directory, such as that of a run
   */
  static Map<String, CheckpointStatus> indexByPath(
      Map<String, List<StoredFile>> filesByPath, boolean includesDirectories) {
    Map<String, List<StoredFile>> filesByDirectory = new HashMap<>();
    if (includesDirectories) {
      filesByPath.values().stream()
          .flatMap(List::stream)
          .distinct()
          .forEach(file ->
              PathUtils.listAncestors(file.path())
                  .forEach(directory ->
                      filesByDirectory
                          .computeIfAbsent(directory, key -> new ArrayList<>())
                          .add(file)));
    }
    Map<String, CheckpointStatus> statuses = new HashMap<>();
    filesByDirectory.forEach((path, files) -> statuses.put(path, of(files)));
    filesByPath.forEach((path, files) -> statuses.put(path, of(files)));
    return statuses;
  }

  private static CheckpointStatus of(List<StoredFile> files) {
    String identity =
        files.stream()
            .sorted(Comparator.comparing(StoredFile::path))
            .map(CheckpointStatus::formatIdentity)
            .collect(Collectors.joining("\n"));
    return new CheckpointStatus(
        files.stream().mapToLong(StoredFile::length).sum(),
        Instant.ofEpochMilli(
            files.stream().mapToLong(StoredFile::modificationTime).max().orElse(0)),
        DigestUtils.sha256Hex(identity).substring(0, VERSION_LENGTH));
  }

  /**
   * An object store's listing and lookup may round the time differently, so an ETag replaces it.
   */
  private static String formatIdentity(StoredFile file) {
    String version =
        file.version().isEmpty() ? Long.toString(file.modificationTime()) : file.version();
    return file.name() + "/" + file.length() + "/" + version;
  }
}
