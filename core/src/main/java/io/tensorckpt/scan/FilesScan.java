package io.tensorckpt.scan;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.checkpoint.DiscoveryResult;
import io.tensorckpt.checkpoint.FileScanResult;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.option.ReadOptions;
import io.tensorckpt.tensor.FailureKind;
import java.io.Serializable;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Set;
import java.util.function.Consumer;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;

/** Lists every discovered file with its status. No file can fail this scan. */
public final class FilesScan extends HeaderScan<FilesScan.Entry> {
  private static final long serialVersionUID = 1;

  /**
   * @param file null if the file is missing
   * @param reason why the file, or its checkpoint, was not read
   */
  public record Entry(
      String path,
      @Nullable StoredFile file,
      FileScanResult.Status status,
      @Nullable String format,
      @Nullable Long tensorCount,
      @Nullable Failure reason,
      @Nullable String checkpoint)
      implements Serializable {
    public @Nullable Failure getError() {
      return status == FileScanResult.Status.ERROR ? reason : null;
    }
  }

  public FilesScan(ReadOptions options) {
    super(options);
  }

  @Override
  protected void plan(CheckpointFinder finder, Consumer<Entry> items) {
    DiscoveryResult inventory = finder.findFiltered(options.loaded());
    // Merged checkpoints can share files, as ZeRO's model and optimizer do. Each is listed once.
    Set<String> listedPaths = new HashSet<>();
    for (Checkpoint checkpoint : inventory.checkpoints()) {
      listFiles(
          checkpoint,
          entry -> {
            if (!checkpoint.isJoined() || listedPaths.add(entry.path)) {
              items.accept(entry);
            }
          });
    }
    inventory
        .skippedFiles()
        .forEach(inspection -> items.accept(describeUnreadFile(inspection, null)));
  }

  private static void listFiles(Checkpoint checkpoint, Consumer<Entry> entries) {
    Map<String, FileScanResult> inspectionsByPath = new HashMap<>();
    checkpoint.inspections().forEach(it -> inspectionsByPath.put(it.file().path(), it));
    Map<String, Long> tensorCounts =
        checkpoint.tensors().stream()
            .collect(Collectors.groupingBy(tensor -> tensor.file().path(), Collectors.counting()));
    Map<String, FileReadException> unreportedFailures = new LinkedHashMap<>();
    // A directory without a checkpoint needs no entry, but one that cannot be listed does.
    checkpoint.failures().stream()
        .filter(it -> it.kind() != FailureKind.NOT_FOUND)
        .forEach(it -> unreportedFailures.put(it.file(), it));
    for (StoredFile file : checkpoint.files()) {
      FileScanResult inspection =
          inspectionsByPath.getOrDefault(file.path(), checkpoint.inspections().get(0));
      FileReadException fileFailure = unreportedFailures.remove(file.path());
      FileReadException failure = fileFailure != null ? fileFailure : checkpoint.failure();
      if (inspection.error() != null && inspection.file().equals(file)) {
        entries.accept(describeUnreadFile(inspection, checkpoint.path()));
      } else {
        entries.accept(
            new Entry(
                file.path(),
                file,
                fileFailure != null ? FileScanResult.Status.ERROR : FileScanResult.Status.OK,
                inspection.format(),
                failure == null ? tensorCounts.getOrDefault(file.path(), 0L) : null,
                failure == null ? null : Failure.of(failure),
                checkpoint.path()));
      }
    }
    unreportedFailures.forEach((path, failure) ->
        entries.accept(
            new Entry(
                path,
                null,
                FileScanResult.Status.ERROR,
                null,
                null,
                Failure.of(failure),
                checkpoint.path())));
  }

  private static Entry describeUnreadFile(FileScanResult inspection, @Nullable String checkpoint) {
    // A file that a checkpoint needs, or that the user named, is not a sidecar.
    boolean isRequired = checkpoint != null && inspection.status() == FileScanResult.Status.SKIPPED;
    FileReadException problem = inspection.error();
    return new Entry(
        inspection.file().path(),
        inspection.file(),
        isRequired ? FileScanResult.Status.ERROR : inspection.status(),
        inspection.format(),
        null,
        problem == null ? null : Failure.of(problem),
        checkpoint);
  }
}
