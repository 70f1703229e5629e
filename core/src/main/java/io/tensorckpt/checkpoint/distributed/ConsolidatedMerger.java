package io.tensorckpt.checkpoint.distributed;

import io.tensorckpt.format.JsonValue;
import io.tensorckpt.io.FileAccess;
import io.tensorckpt.source.descriptor.EqualityCheckedSource;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.source.strided.ShardedSource;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.regex.Pattern;

/**
 * Merges Meta's {@code consolidated.NN.pth}, where only a weight's name implies its partition axis.
 */
public final class ConsolidatedMerger {
  private static final Pattern BY_ROWS = Pattern.compile("(.*\\.)?(w[qkv13]|output)\\.weight");
  private static final Pattern BY_COLUMNS = Pattern.compile(".*\\.w[o2]\\.weight");
  private static final Pattern REPLICATED =
      Pattern.compile("(.*[._])?norm\\.weight|(.*\\.)?rope\\.freqs");
  private static final String EMBEDDING = "tok_embeddings.weight";
  private static final String QUERIES = "layers.0.attention.wq.weight";

  private static final String KEYS = "layers.0.attention.wk.weight";
  private static final Pattern KEYS_OR_VALUES = Pattern.compile(".*\\.w[kv]\\.weight");
  private static final int SAMPLE_BYTES = 16 << 10;

  private ConsolidatedMerger() {}

  /**
   * Infers the world size from one rank's shard of the query projection. Returns 0 if it cannot.
   */
  public static long inferWorldSize(RankFile rank, JsonValue params) {
    TensorDescriptor queries = rank.indexTensorsByName().get(QUERIES);
    if (queries == null || queries.shape().rank() != 2 || queries.numel() == 0) {
      return 0;
    }
    long rows =
        params.get("head_dim").isSet()
            ? params.get("head_dim").integer(0) * params.get("n_heads").integer(0)
            : queries.shape().dim(1);
    return rows % queries.shape().dim(0) == 0 ? rows / queries.shape().dim(0) : 0;
  }

  public static List<TensorDescriptor> join(
      List<RankFile> ranks, JsonValue params, FileAccess access) {
    long expected = inferWorldSize(ranks.get(0), params);
    if (expected != ranks.size()) {
      throw expected == 0
          ? InvalidDataException.unsupported(
              "its ranks cannot be joined: expected a Llama model, with evenly divided rows of "
                  + QUERIES)
          : new InvalidDataException(
              "a rank is missing, or is of another model: expected %d files, found %d",
              expected, ranks.size());
    }
    List<Map<String, TensorDescriptor>> files =
        ranks.stream().map(RankFile::indexTensorsByName).toList();
    long width = Objects.requireNonNull(files.get(0).get(QUERIES)).shape().dim(1);
    int replicaCount = countKeyReplicas(files, params, access);
    List<TensorDescriptor> joined = new ArrayList<>();
    for (TensorDescriptor first : files.get(0).values()) {
      String name = first.name();
      List<TensorDescriptor> shards = new ArrayList<>();
      for (int rank = 0; rank < files.size(); rank++) {
        TensorDescriptor shard = files.get(rank).get(name);
        if (shard == null
            || files.get(rank).size() != files.get(0).size()
            || shard.dtype() != first.dtype()
            || !shard.shape().equals(first.shape())) {
          throw new InvalidDataException(
                  "the ranks are from different models: expected %s to hold the same tensor names, dtypes and shapes as rank 0",
                  ranks.get(rank).file().path())
              .withTensorName(name);
        }
        shards.add(shard);
      }
      if (replicaCount > 1 && KEYS_OR_VALUES.matcher(name).matches()) {
        shards = deduplicate(shards, replicaCount);
      }
      boolean isMatrix = first.shape().rank() == 2 && first.dtype().unitElements() == 1;
      if (REPLICATED.matcher(name).matches()) {
        // The files store no step, but the norms of different steps differ.
        joined.add(
            EqualityCheckedSource.fromCopies(
                shards, "the ranks are from different steps or models"));
      } else if (isMatrix && BY_ROWS.matcher(name).matches()) {
        joined.add(concatenate(shards, 0));
      } else if (isMatrix && BY_COLUMNS.matcher(name).matches()) {
        joined.add(concatenate(shards, 1));
      } else if (isMatrix && name.equals(EMBEDDING)) {
        joined.add(concatenate(shards, first.shape().dim(1) == width ? 0 : 1));
      } else {
        throw InvalidDataException.unsupported(
                "its ranks cannot be joined: its partition axis is unknown")
            .withTensorName(name);
      }
    }
    return joined;
  }

  /** Returns how many adjacent ranks hold each key head: above 1 if ranks outnumber the heads. */
  private static int countKeyReplicas(
      List<Map<String, TensorDescriptor>> ranks, JsonValue params, FileAccess access) {
    List<TensorDescriptor> keys =
        ranks.stream().map(it -> it.get(KEYS)).filter(Objects::nonNull).toList();
    if (keys.size() < ranks.size() || keys.get(0).shape().rank() != 2) {
      return 1;
    }
    long headCount = params.get("n_heads").integer(0);
    long keyHeadCount = params.get("n_kv_heads").integer(0);
    long storedRows = keys.get(0).shape().dim(0) * ranks.size();
    long expectedRows;
    if (headCount > 0 && keyHeadCount > 0) {
      long queryRows =
          Objects.requireNonNull(ranks.get(0).get(QUERIES)).shape().dim(0) * ranks.size();
      expectedRows = queryRows / headCount * keyHeadCount;
    } else {
      expectedRows = storedRows / countEqualShards(keys, access);
    }
    long replicaCount = expectedRows > 0 ? storedRows / expectedRows : 0;
    if (replicaCount == 0 || storedRows % expectedRows != 0 || ranks.size() % replicaCount != 0) {
      throw new InvalidDataException(
              "its ranks cannot be joined: expected key heads of %d rows in total, found %d rows in %d ranks",
              expectedRows, storedRows, ranks.size())
          .withTensorName(KEYS);
    }
    return (int) replicaCount;
  }

  /** Counts the leading shards that start with the same bytes, which distinct heads never do. */
  private static int countEqualShards(List<TensorDescriptor> shards, FileAccess access) {
    ByteBuffer first = RankFile.readPrefix(shards.get(0), SAMPLE_BYTES, access);
    int count = 1;
    while (count < shards.size()
        && RankFile.readPrefix(shards.get(count), SAMPLE_BYTES, access).equals(first)) {
      count++;
    }
    return count;
  }

  /** Keeps one of each {@code replicaCount} shards. Reading it fails if its replicas differ. */
  private static List<TensorDescriptor> deduplicate(
      List<TensorDescriptor> shards, int replicaCount) {
    List<TensorDescriptor> distinct = new ArrayList<>();
    for (int rank = 0; rank < shards.size(); rank += replicaCount) {
      distinct.add(
          EqualityCheckedSource.fromCopies(
              shards.subList(rank, rank + replicaCount),
              "expected each "
                  + replicaCount
                  + " adjacent ranks to hold the same key head; check n_kv_heads in params.json"));
    }
    return distinct;
  }

  /** Concatenates {@code shards}, whose other axes are equal, along {@code axis}. */
  static TensorDescriptor concatenate(List<TensorDescriptor> shards, int axis) {
    TensorDescriptor first = shards.get(0);
    long[] offsets = new long[first.shape().rank()];
    List<ShardedSource.Box> boxes = new ArrayList<>();
    for (TensorDescriptor shard : shards) {
      boxes.add(new ShardedSource.Box(Shape.of(offsets), shard.shape(), shard.data()));
      offsets[axis] += shard.shape().dim(axis);
    }
    long[] dims = first.shape().dims();
    dims[axis] = offsets[axis];
    return first.withData(
        first.dtype(),
        Shape.of(dims),
        ShardedSource.of(Shape.of(dims), first.dtype().unitBytes(), boxes));
  }
}
