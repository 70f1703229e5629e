package io.tensorckpt.write;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.checkpoint.DiscoveryResult;
import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.io.StoredFile;
import java.io.IOException;
import java.util.List;
import java.util.Optional;
import java.util.stream.Stream;

/**
 * Chooses the sidecars of a conversion's source that are copied along.
 *
 * @param source the qualified path that is converted
 * @param stored what that path holds
 */
record SidecarSelector(
    String source, DiscoveryResult stored, WriteOptions options, FileAccess access) {
  SidecarFiles selectInDirectory(String directory) throws IOException {
    return SidecarFiles.findInDirectory(directory, stored, options, access);
  }

  /** Returns the sidecars of the one model that is written from {@code parts}. */
  SidecarFiles selectForModel(List<Checkpoint> parts) throws IOException {
    String directory = parts.size() == 1 ? parts.get(0).directory() : stored.root();
    Optional<String> configDirectory =
        parts.size() == 1 ? findConfigDirectoryOfRanks(parts.get(0)) : Optional.empty();
    if (configDirectory.isPresent()) {
      return SidecarFiles.of(configDirectory.get(), options, access);
    } else if (access.isDirectory(source)) {
      return selectInDirectory(directory);
    }
    // The files beside a single file belong to it only if a config marks a model's directory.
    List<String> configPaths =
        Stream.of(ModelConfig.NAME, SidecarNames.ADAPTER_CONFIG)
            .map(name -> PathUtils.resolve(directory, name))
            .toList();
    return access.findExistingFiles(configPaths).isEmpty()
        ? SidecarFiles.NONE
        : SidecarFiles.of(directory, options, access);
  }

  /**
   * Trainers keep a distributed save's config in its parent directory, and verl in a subdirectory.
   */
  private Optional<String> findConfigDirectoryOfRanks(Checkpoint checkpoint) {
    if (!checkpoint.isJoined() && !checkpoint.format().equals("dcp")) {
      return Optional.empty();
    }
    String rankDirectory = checkpoint.directory();
    List<String> configPaths =
        Stream.of(
                rankDirectory,
                PathUtils.resolve(rankDirectory, "huggingface"),
                PathUtils.getParent(rankDirectory))
            .map(directory -> PathUtils.resolve(directory, ModelConfig.NAME))
            .toList();
    return access.findExistingFiles(configPaths).stream()
        .map(StoredFile::parentDirectory)
        .findFirst()
        .filter(directory -> !directory.equals(rankDirectory));
  }
}
