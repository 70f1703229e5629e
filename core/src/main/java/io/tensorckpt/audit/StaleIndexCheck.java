package io.tensorckpt.audit;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.finding.Finding;
import io.tensorckpt.finding.FindingKind;
import io.tensorckpt.format.FileMetadata;
import io.tensorckpt.format.index.CheckpointFileNames;
import io.tensorckpt.format.index.ShardIndexFormat;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.stream.Collectors;

/**
 * Finds a shard index that fails to load because it was written for other shards than those beside
 * it.
 */
final class StaleIndexCheck {
  private final Map<List<Object>, Checkpoint> intactCheckpoints = new HashMap<>();

  StaleIndexCheck(List<Checkpoint> checkpoints) {
    if (checkpoints.stream().allMatch(it -> it.failure() == null)) {
      return;
    }
    for (Checkpoint checkpoint : checkpoints) {
      if (checkpoint.failure() == null && !checkpoint.isPartial()) {
        intactCheckpoints.putIfAbsent(getKey(checkpoint), checkpoint);
      }
    }
  }

  Optional<Finding> check(Checkpoint checkpoint) {
    if (checkpoint.failure() == null
        || checkpoint.inspections().isEmpty()
        || !ShardIndexFormat.FORMAT.equals(checkpoint.inspections().get(0).format())) {
      return Optional.empty();
    }
    FileMetadata index = checkpoint.inspections().get(0).metadata();
    Checkpoint replacement = intactCheckpoints.get(getKey(checkpoint));
    String reason;
    if (replacement != null && !index.missingPaths().isEmpty()) {
      reason =
          "it names missing shards, but "
              + PathUtils.getFileName(replacement.path())
              + " beside it is complete";
    } else if (index.missingPaths().isEmpty() && hasMovedTensors(checkpoint, index)) {
      reason = "it maps tensors to other shards than those that hold them";
    } else {
      return Optional.empty();
    }
    return Optional.of(
        new Finding(
            checkpoint.path(),
            null,
            null,
            FindingKind.STALE_INDEX,
            "The index is stale: " + reason));
  }

  private static boolean hasMovedTensors(Checkpoint checkpoint, FileMetadata index) {
    Map<String, Set<StoredFile>> filesByName =
        checkpoint.storedTensors().stream()
            .collect(
                Collectors.groupingBy(
                    TensorDescriptor::name,
                    Collectors.mapping(TensorDescriptor::file, Collectors.toSet())));
    return checkpoint.inspections().stream().allMatch(it -> it.error() == null)
        && index.parts().stream()
            .anyMatch(part ->
                part.names() != null
                    && part.names().stream()
                        .map(filesByName::get)
                        .anyMatch(files -> files != null && !files.contains(part.file())));
  }

  /** Returns a key that is equal for an index, its numbered shards and the unsharded file. */
  private static List<Object> getKey(Checkpoint checkpoint) {
    return List.of(
        checkpoint.directory(),
        CheckpointFileNames.of(checkpoint.fileName()),
        checkpoint.fileName().contains(CheckpointFileNames.EXTENSION));
  }
}
