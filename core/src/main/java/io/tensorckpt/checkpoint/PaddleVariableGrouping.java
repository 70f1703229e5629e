package io.tensorckpt.checkpoint;

import io.tensorckpt.io.PathUtils;
import io.tensorckpt.io.StoredFile;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.stream.Stream;

/**
 * Groups the single-tensor files of a directory: Paddle variables without a program. The
 * checkpoint's path is the directory, or {@code DIRECTORY/{variables}} if it may contain other
 * checkpoints.
 */
public final class PaddleVariableGrouping implements Grouping {
  private static final String NAME = "{variables}";

  private final FileListing listing;
  private final HeaderLoader headers;
  private final Set<String> directories = new HashSet<>();

  PaddleVariableGrouping(Grouping.Context context) {
    listing = context.listing();
    headers = context.headers();
    context.candidates().stream()
        .filter(each -> mayBeVariable(each) && each.status() != FileScanResult.Status.SKIPPED)
        .forEach(each -> directories.add(each.file().parentDirectory()));
  }

  /** Returns whether {@code path} is {@code DIRECTORY/{variables}}. */
  public static boolean isVariablesPath(String path) {
    return PathUtils.getFileName(path).equals(NAME);
  }

  static List<String> listVariablePaths(StoredFile file) {
    return FormatReaders.hasModelExtension(file) || FormatReaders.mayReferenceOtherFiles(file)
        ? List.of(file.path())
        : List.of(file.parentDirectory(), PathUtils.resolve(file.parentDirectory(), NAME));
  }

  private boolean mayBeVariable(FileScanResult file) {
    return file.metadata().mergesWithDirectory()
        && listing.isInListedDirectory(file.file())
        && !FormatReaders.hasModelExtension(file.file());
  }

  @Override
  public boolean accepts(FileScanResult file, boolean isSidecar) {
    return mayBeVariable(file) && directories.contains(file.file().parentDirectory());
  }

  @Override
  public List<Checkpoint> buildCheckpoints(
      List<FileScanResult> files, List<FileScanResult> sidecars) {
    Set<String> variableOrSidecarPaths = new HashSet<>();
    Stream.concat(files.stream(), sidecars.stream())
        .forEach(each -> variableOrSidecarPaths.add(each.file().path()));
    Set<String> sharedDirectories = new HashSet<>(listing.getDividedDirectories());
    for (StoredFile file : listing.files()) {
      PathUtils.listAncestors(file.path())
          .skip(variableOrSidecarPaths.contains(file.path()) ? 1 : 0)
          .forEach(sharedDirectories::add);
    }
    Map<String, CheckpointBuilder> checkpoints = new LinkedHashMap<>();
    for (FileScanResult variable : files) {
      String directory = variable.file().parentDirectory();
      String variablesPath = PathUtils.resolve(directory, NAME);
      checkpoints
          .computeIfAbsent(
              sharedDirectories.contains(directory) || listing.hasGlob(variablesPath)
                  ? variablesPath
                  : directory,
              CheckpointBuilder::new)
          .addEntryFile(variable, headers::getHeader);
    }
    return checkpoints.values().stream().map(CheckpointBuilder::build).toList();
  }
}
