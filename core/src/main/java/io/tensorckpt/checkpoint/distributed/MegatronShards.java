package io.tensorckpt.checkpoint.distributed;

import io.tensorckpt.format.megatron.MegatronSettings;
import io.tensorckpt.source.descriptor.EqualityCheckedSource;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.InvalidDataException;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.regex.Pattern;
import java.util.stream.IntStream;

/**
 * Undoes tensor parallelism in one pipeline stage of Megatron's legacy format, where only a
 * weight's name implies its partition axis.
 *
 * @param shardsByName each replica's shards in turn, by tensor rank
 */
record MegatronShards(
    Map<String, List<TensorDescriptor>> shardsByName, int rankCount, MegatronSettings settings) {
  private static final Pattern BY_ROWS =
      Pattern.compile("(.*\\.)?(word_embeddings|output_layer|linear_qkv)\\.(weight|bias)");
  private static final Pattern FIRST_PROJECTION =
      Pattern.compile("(.*\\.)linear_fc1\\.(?:weight|bias)(\\d*)");
  private static final Pattern BY_COLUMNS = Pattern.compile(".*\\.linear_(proj|fc2)\\.weight\\d*");
  private static final Pattern REPLICATED =
      Pattern.compile(
          ".*(layernorm\\.(weight|bias)|\\.layer_norm_(weight|bias)|\\.linear_(proj|fc2)\\.bias\\d*"
              + "|\\.router\\.(weight|bias|expert_bias)|\\.gate_weight|\\.position_embeddings\\.weight)");

  /** Returns the whole weight. Reading it fails if its {@code replicaCount} replicas differ. */
  TensorDescriptor merge(String name, int replicaCount) {
    List<TensorDescriptor> shards = Objects.requireNonNull(shardsByName.get(name));
    TensorDescriptor first = shards.get(0);
    if (shards.size() != rankCount * replicaCount
        || shards.stream()
            .anyMatch(it -> it.dtype() != first.dtype() || !it.shape().equals(first.shape()))) {
      throw new InvalidDataException(
              "the ranks are from different models: expected %d shards of %s %s",
              rankCount * replicaCount, first.dtype(), first.shape())
          .withTensorName(first.name());
    } else if (rankCount == 1 || REPLICATED.matcher(name).matches()) {
      return compareReplicas(shards);
    }
    List<TensorDescriptor> distinct = new ArrayList<>();
    for (int rank = 0; rank < rankCount; rank++) {
      distinct.add(
          compareReplicas(
              IntStream.iterate(rank, it -> it < shards.size(), it -> it + rankCount)
                  .mapToObj(shards::get)
                  .toList()));
    }
    return concatenate(name, distinct);
  }

  private static TensorDescriptor compareReplicas(List<TensorDescriptor> replicas) {
    return replicas.size() == 1
        ? replicas.get(0)
        : EqualityCheckedSource.fromCopies(replicas, "expected every rank's replica to be equal");
  }

  private TensorDescriptor concatenate(String name, List<TensorDescriptor> shards) {
    int rank = shards.get(0).dtype().unitElements() == 1 ? shards.get(0).shape().rank() : 0;
    if (rank > 0 && BY_ROWS.matcher(name).matches()) {
      return ConsolidatedMerger.concatenate(shards, 0);
    } else if (rank == 2 && BY_COLUMNS.matcher(name).matches()) {
      return ConsolidatedMerger.concatenate(shards, 1);
    } else if (rank > 0 && FIRST_PROJECTION.matcher(name).matches()) {
      long rowCount = shards.get(0).shape().dim(0);
      long width = findSecondProjectionWidth(name);
      if (rowCount == width) {
        return ConsolidatedMerger.concatenate(shards, 0);
      } else if (rowCount == 2 * width && !isGateInterleaved()) {
        // Each shard is a slice of the gate projection, and then one of the up projection.
        List<TensorDescriptor> halves = new ArrayList<>();
        shards.forEach(it -> halves.add(it.sliceRows(0, width)));
        shards.forEach(it -> halves.add(it.sliceRows(width, width)));
        return ConsolidatedMerger.concatenate(halves, 0);
      }
    }
    throw InvalidDataException.unsupported("its partition axis is unknown").withTensorName(name);
  }

  private boolean isGateInterleaved() {
    return settings.isSet("moe_mlp_glu_interleave_size")
        || settings.isSet("moe_shared_expert_glu_interleave_size");
  }

  /** Returns the column count of a shard of the same MLP's {@code linear_fc2}, or -1. */
  private long findSecondProjectionWidth(String name) {
    List<TensorDescriptor> shards =
        shardsByName.get(FIRST_PROJECTION.matcher(name).replaceFirst("$1linear_fc2.weight$2"));
    return shards == null || shards.get(0).shape().rank() != 2 ? -1 : shards.get(0).shape().dim(1);
  }
}
