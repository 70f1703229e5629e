package io.tensorckpt.scan;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.checkpoint.DiscoveryResult;
import io.tensorckpt.checkpoint.Role;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.tensor.FailureKind;
import java.util.List;
import java.util.Set;
import java.util.function.Predicate;
import java.util.function.Supplier;
import java.util.stream.Stream;

/**
 * The files of a growing directory that one micro-batch covers.
 *
 * @param isVisible the files that the batch may open
 * @param isOld the files that an earlier batch emitted, which only serve as a diff's base
 * @param deletedCheckpoints a failure for each checkpoint of the batch that no longer exists; valid
 *     after {@code isVisible} has been applied to every listed file
 * @param auditedRuns the directories of the runs that earlier batches gave a verdict on
 */
public record MicroBatchFiles(
    Predicate<StoredFile> isVisible,
    Predicate<StoredFile> isOld,
    Supplier<List<FileReadException>> deletedCheckpoints,
    Set<String> auditedRuns) {
  /** For a query that is not a stream. */
  public static final MicroBatchFiles ALL = new MicroBatchFiles(file -> true, file -> false);

  public MicroBatchFiles(Predicate<StoredFile> isVisible, Predicate<StoredFile> isOld) {
    this(isVisible, isOld, List::of, Set.of());
  }

  public boolean isNew(Checkpoint checkpoint) {
    return checkpoint.files().isEmpty() || !checkpoint.files().stream().allMatch(isOld);
  }

  /**
   * Returns the checkpoints of the batch: those of {@code found}, except that an empty directory is
   * no error in a stream, and a failed one for each that was deleted.
   */
  public DiscoveryResult selectCheckpoints(DiscoveryResult found) {
    return found.withCheckpoints(
        Stream.concat(
                found.checkpoints().stream().flatMap(this::selectCheckpoint),
                deletedCheckpoints.get().stream().map(it -> createFailedCheckpoint(it, List.of())))
            .toList());
  }

  /** A directory that cannot be listed counts as one file, so that one batch reports it. */
  private Stream<Checkpoint> selectCheckpoint(Checkpoint checkpoint) {
    if (!checkpoint.files().isEmpty()) {
      return Stream.of(checkpoint);
    }
    StoredFile directory = new StoredFile(checkpoint.path(), 0, 0, "", null);
    return checkpoint.failures().stream()
        .filter(it -> it.kind() == FailureKind.UNAVAILABLE && isVisible.test(directory))
        .map(it -> createFailedCheckpoint(it, List.of(directory)));
  }

  private static Checkpoint createFailedCheckpoint(
      FileReadException failure, List<StoredFile> files) {
    return new Checkpoint(
        failure.file(),
        Role.MODEL,
        false,
        List.of(),
        files,
        List.of(),
        List.of(),
        List.of(),
        List.of(failure));
  }
}
