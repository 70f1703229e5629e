package io.tensorckpt.write;

import io.tensorckpt.exec.Batches;
import io.tensorckpt.format.safetensors.SafetensorsHeader;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import java.io.IOException;
import java.util.List;
import java.util.Map;

/** Assigns tensors to safetensors files. */
record ShardPlan(Map<String, String> metadata, long maxShardBytes, int parallelism) {
  /**
   * Returns one shard if all tensors fit, else at least one for each worker that has enough data.
   */
  List<List<TensorDescriptor>> assignShards(List<TensorDescriptor> tensors) throws IOException {
    long overheadBytes = SafetensorsHeader.encode(List.of(), metadata).length + (long) Long.BYTES;
    List<List<TensorDescriptor>> shards = splitWithinLimits(tensors, overheadBytes);
    if (shards.size() > 1) {
      shards =
          Batches.partitionEvenly(tensors, tensor -> tensor.data().length(), parallelism).stream()
              .flatMap(group -> splitWithinLimits(group, overheadBytes).stream())
              .toList();
    }
    shards.forEach(shard -> shard.sort(SafetensorsHeader.WIDEST_FIRST));
    return shards;
  }

  private List<List<TensorDescriptor>> splitWithinLimits(
      List<TensorDescriptor> tensors, long overheadBytes) {
    long maxEntryBytes = SafetensorsHeader.MAX_BYTES - overheadBytes;
    return Batches.partitionBySize(
            tensors, ShardPlan::computeStoredBytes, maxShardBytes - overheadBytes)
        .stream()
        .flatMap(group ->
            Batches.partitionBySize(group, SafetensorsHeader::estimateEntryBytes, maxEntryBytes)
                .stream())
        .toList();
  }

  private static long computeStoredBytes(TensorDescriptor tensor) {
    return SafetensorsHeader.estimateEntryBytes(tensor) + tensor.data().length();
  }
}
