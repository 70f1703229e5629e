package io.tensorckpt.checkpoint;

import io.tensorckpt.format.ConfigFiles;
import io.tensorckpt.format.JsonValue;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.tensor.FailureKind;
import io.tensorckpt.tensor.InvalidDataException;
import java.util.List;
import java.util.Set;
import java.util.function.Function;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/** Finds the directories that hold a model's {@code config.json}, but no weights. */
public final class OrphanedConfigs {
  public static final String FORMAT = "config without weights";

  private OrphanedConfigs() {}

  /**
   * Returns a result for each such config.
   *
   * @param unreadWeights the skipped files that are reported already
   * @param loader finds the checkpoints in a directory without the query's filters
   */
  public static List<FileScanResult> find(
      DiscoveryResult found,
      List<FileScanResult> unreadWeights,
      ConfigFiles configs,
      Function<String, List<Checkpoint>> loader) {
    Set<String> occupiedPaths =
        Stream.concat(
                found.checkpoints().stream().map(Checkpoint::path),
                unreadWeights.stream().map(it -> it.file().path()))
            .flatMap(path -> Stream.concat(Stream.of(path), PathUtils.listAncestors(path)))
            .collect(Collectors.toSet());
    List<StoredFile> configFiles =
        found.skippedFiles().stream()
            .map(FileScanResult::file)
            .filter(file -> file.name().equals(ConfigFiles.MODEL_CONFIG))
            .toList();
    Set<String> configDirectories =
        configFiles.stream().map(StoredFile::parentDirectory).collect(Collectors.toSet());
    return configFiles.stream()
        .filter(file -> !occupiedPaths.contains(file.parentDirectory()))
        // A model's subdirectory may hold a copy of its config.
        .filter(file -> !configDirectories.contains(PathUtils.getParent(file.parentDirectory())))
        .filter(file -> declaresArchitecture(file, configs))
        .filter(file ->
            loader.apply(file.parentDirectory()).stream().allMatch(OrphanedConfigs::isNotFound))
        .map(file -> FileScanResult.unsupported(file, FORMAT))
        .toList();
  }

  private static boolean isNotFound(Checkpoint checkpoint) {
    FileReadException failure = checkpoint.failure();
    return failure != null && failure.kind() == FailureKind.NOT_FOUND;
  }

  private static boolean declaresArchitecture(StoredFile file, ConfigFiles configs) {
    try {
      JsonValue config = configs.readFile(file.parentDirectory(), file.name());
      // A diffusers component names its class instead.
      return config.get("architectures").isSet() || config.get("_class_name").isSet();
    } catch (InvalidDataException | FileReadException unreadable) {
      return false;
    }
  }
}
