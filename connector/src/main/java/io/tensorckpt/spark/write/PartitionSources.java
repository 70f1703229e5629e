package io.tensorckpt.spark.write;

import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.scan.TensorRow;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.write.PartitionedWrite;
import io.tensorckpt.write.SourceMetadata;
import java.io.IOException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;

/** Finds the input tensors whose metadata a partition of computed rows inherits. */
final class PartitionSources {
  private final PartitionedWrite output;
  private final Map<String, List<TensorDescriptor>> tensorsByCheckpoint = new LinkedHashMap<>();
  private final Map<String, List<TensorDescriptor>> tensorsByPartitionPath = new HashMap<>();

  PartitionSources(List<TensorRow> inputRows, PartitionedWrite output) {
    this.output = output;
    for (TensorRow row : inputRows) {
      TensorDescriptor tensor = row.tensor();
      if (tensor != null) {
        tensorsByCheckpoint.computeIfAbsent(row.checkpoint(), key -> new ArrayList<>()).add(tensor);
        tensorsByPartitionPath
            .computeIfAbsent(
                output.getPartitionPath(tensor.file().parentDirectory()), key -> new ArrayList<>())
            .add(tensor);
      }
    }
  }

  List<TensorDescriptor> listAll() {
    return tensorsByCheckpoint.values().stream().flatMap(List::stream).toList();
  }

  /**
   * Returns the inputs in a directory of the same partition, or else those of {@code checkpoints}.
   *
   * @param checkpoints those that the rows of {@code partition} name
   */
  Optional<List<TensorDescriptor>> find(List<String> partition, Set<String> checkpoints) {
    String directory = PathUtils.getParent(output.getOptions(partition).path());
    return Optional.ofNullable(tensorsByPartitionPath.get(output.getPartitionPath(directory)))
        .or(() ->
            Optional.of(
                checkpoints.stream()
                    .flatMap(it -> tensorsByCheckpoint.getOrDefault(it, List.of()).stream())
                    .toList()))
        .filter(tensors -> !tensors.isEmpty());
  }

  /** Throws unless a write would carry over the same from each input checkpoint. */
  void requireSameMetadata(FileAccess access) throws IOException {
    SourceMetadata first = null;
    for (Map.Entry<String, List<TensorDescriptor>> input : tensorsByCheckpoint.entrySet()) {
      SourceMetadata metadata = SourceMetadata.of(input.getValue(), access);
      if (first == null) {
        first = metadata;
      } else if (!first.isEquivalentTo(metadata)) {
        throw new IllegalArgumentException(
            "cannot tell which input's metadata each partition inherits: "
                + input.getKey()
                + " has other metadata or another file name than "
                + tensorsByCheckpoint.keySet().iterator().next()
                + ". Keep the column checkpoint in the frame");
      }
    }
  }
}
