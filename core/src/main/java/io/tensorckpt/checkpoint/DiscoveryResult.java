package io.tensorckpt.checkpoint;

import io.tensorckpt.io.StoredFile;
import java.util.List;
import java.util.function.Predicate;
import java.util.stream.Stream;

/**
 * The result of a discovery.
 *
 * @param root the deepest common directory of all listed files
 * @param checkpoints in natural order, failed ones included
 * @param skippedFiles sidecars, and unsupported weights beside readable ones
 */
public record DiscoveryResult(
    String root, List<Checkpoint> checkpoints, List<FileScanResult> skippedFiles) {
  public List<StoredFile> files() {
    return Stream.concat(
            checkpoints.stream().flatMap(it -> it.files().stream()),
            skippedFiles.stream().map(FileScanResult::file))
        .toList();
  }

  /** Returns a copy without the matching files, and without the checkpoints that contain one. */
  public DiscoveryResult withoutFiles(Predicate<StoredFile> isExcluded) {
    return new DiscoveryResult(
        root,
        checkpoints.stream().filter(it -> it.files().stream().noneMatch(isExcluded)).toList(),
        skippedFiles.stream().filter(it -> !isExcluded.test(it.file())).toList());
  }

  public DiscoveryResult withCheckpoints(List<Checkpoint> newCheckpoints) {
    return new DiscoveryResult(root, newCheckpoints, skippedFiles);
  }
}
