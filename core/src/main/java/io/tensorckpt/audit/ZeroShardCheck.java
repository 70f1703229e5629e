package io.tensorckpt.audit;

import io.tensorckpt.checkpoint.AdapterDetector;
import io.tensorckpt.checkpoint.Embeddings;
import io.tensorckpt.checkpoint.IntegrityChecks;
import io.tensorckpt.finding.Finding;
import io.tensorckpt.finding.FindingKind;
import io.tensorckpt.scan.TensorMetadata;
import io.tensorckpt.scan.TensorStats;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.util.Formatting;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.function.Consumer;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/**
 * Finds a matrix whose zero rows or columns are exactly the slice of a tensor-parallel rank.
 * Pruning and padding also zero a part of the adjacent matrices, or of the same matrix in most
 * layers.
 */
final class ZeroShardCheck implements Serializable {
  private static final long serialVersionUID = 1;

  private static final int MAX_RANK_COUNT = 8;
  private static final int MIN_SHARD_LENGTH = 8;
  private static final int MAX_VOCABULARY_PADDING = 1024;
  private static final double MIN_SPARSE_FRACTION = 1.0 / 32;
  private static final List<FindingKind> KINDS_BY_AXIS =
      List.of(FindingKind.DEAD_ROWS, FindingKind.DEAD_COLUMNS);

  /** The index ranges in the detail of a finding of zero rows or columns, before any token text. */
  private static final Pattern RANGE_LIST = Pattern.compile(": ([\\d, -]+)");

  private static final Pattern RANGE = Pattern.compile("(\\d{1,18})-(\\d{1,18})");

  /** The indices {@code [start, end)} of a matrix's {@code axis}, which has the given length. */
  private record Shard(String name, int axis, long start, long end, long axisLength)
      implements Serializable {
    boolean isRankAligned() {
      return end - start >= MIN_SHARD_LENGTH
          && start * MAX_RANK_COUNT % axisLength == 0
          && end * MAX_RANK_COUNT % axisLength == 0;
    }

    Finding toFinding(String checkpoint, FindingKind kind, String evidence) {
      String detail =
          Formatting.format(
              "%s %d to %d of %d are zero, as after a lost tensor-parallel shard%s",
              axis == 0 ? "Rows" : "Columns", start, end - 1, axisLength, evidence);
      return new Finding(checkpoint, name, null, kind, detail);
    }
  }

  private final List<Shard> layerShards = new ArrayList<>(0);
  private final List<Shard> vocabularyShards = new ArrayList<>(0);

  /** The number of dense matrices minus the number of sparse ones. */
  private final Map<String, Integer> denseExcessByPattern = new HashMap<>();

  private final Map<String, Integer> sparseCountByLayer = new HashMap<>();

  void add(IndexedName name, TensorMetadata tensor, TensorStats stats) {
    TensorStats.Counts counts = stats.getCounts();
    if (counts == null) {
      return;
    }
    List<Shard> ranges = listZeroRanges(tensor, stats);
    Stream<Shard> shards =
        ranges.stream()
            .filter(it ->
                tensor.shape().rank() == 2
                    && it.isRankAligned()
                    && !AdapterDetector.isAdapterParameter(it.name));
    if (name.getIndexCount() == 0) {
      // A vocabulary may have other zero rows, such as that of its padding token.
      shards
          .filter(it -> Embeddings.isInputEmbedding(it.name) || Embeddings.isHead(it.name))
          .filter(it -> it.axis == 0 && it.end - it.start > MAX_VOCABULARY_PADDING)
          .findFirst()
          .ifPresent(vocabularyShards::add);
      return;
    }
    // Quantization rounds many values to zero.
    boolean isSparse =
        (stats.isDequantized() || tensor.dtype().kind() == DType.Kind.BLOCK)
            ? stats.findings().stream().anyMatch(it -> KINDS_BY_AXIS.contains(it.kind()))
            : counts.zeros() >= MIN_SPARSE_FRACTION * (double) tensor.numel();
    denseExcessByPattern.merge(name.toPattern(), isSparse ? -1 : 1, Integer::sum);
    if (isSparse && !IntegrityChecks.mayBeZero(tensor.name())) {
      sparseCountByLayer.merge(getLayerName(tensor.name()), 1, Integer::sum);
      shards.filter(it -> ranges.size() == 1).forEach(layerShards::add);
    }
  }

  /** Returns the ranges of zero rows or zero columns that have at least two indices. */
  private static List<Shard> listZeroRanges(TensorMetadata tensor, TensorStats stats) {
    List<Shard> ranges = new ArrayList<>(0);
    for (Finding finding : stats.findings()) {
      int axis = KINDS_BY_AXIS.indexOf(finding.kind());
      Matcher list = RANGE_LIST.matcher(finding.detail());
      if (axis >= 0 && list.find()) {
        RANGE
            .matcher(list.group(1))
            .results()
            .forEach(it ->
                ranges.add(
                    new Shard(
                        tensor.name(),
                        axis,
                        Long.parseLong(it.group(1)),
                        Long.parseLong(it.group(2)) + 1,
                        tensor.shape().dim(axis))));
      }
    }
    return ranges;
  }

  private static String getLayerName(String tensorName) {
    IndexedName name = new IndexedName(tensorName);
    return name.getPrefix(0) + name.getIndex(0);
  }

  void merge(ZeroShardCheck other) {
    layerShards.addAll(other.layerShards);
    vocabularyShards.addAll(other.vocabularyShards);
    other.denseExcessByPattern.forEach(
        (key, count) -> denseExcessByPattern.merge(key, count, Integer::sum));
    other.sparseCountByLayer.forEach(
        (key, count) -> sparseCountByLayer.merge(key, count, Integer::sum));
  }

  void finish(String checkpoint, Consumer<Finding> findings) {
    vocabularyShards.forEach(
        it -> findings.accept(it.toFinding(checkpoint, FindingKind.ZERO_MATRIX, "")));
    layerShards.stream()
        .filter(it -> sparseCountByLayer.getOrDefault(getLayerName(it.name), 0) == 1)
        .filter(this::hasDenseSiblings)
        .forEach(it -> findings.accept(it.toFinding(checkpoint, FindingKind.ZERO_MATRIX, "")));
    // A lost rank affects the attention and the MLP alike. So does pruning, but in most layers.
    layerShards.stream()
        .collect(
            Collectors.groupingBy(it ->
                List.of(
                    getLayerName(it.name),
                    it.start * MAX_RANK_COUNT / it.axisLength,
                    it.end * MAX_RANK_COUNT / it.axisLength)))
        .values()
        .stream()
        .filter(ZeroShardCheck::spansSeveralBlocks)
        .collect(
            Collectors.groupingBy(
                shards ->
                    shards.stream().allMatch(this::hasDenseSiblings)
                        ? FindingKind.ZERO_MATRIX
                        : FindingKind.UNINITIALIZED,
                TreeMap::new,
                Collectors.flatMapping(List::stream, Collectors.toList())))
        .forEach((kind, shards) ->
            findings.accept(
                Collections.min(shards, Comparator.comparing(Shard::name))
                    .toFinding(checkpoint, kind, ", and so is that slice of other blocks")));
  }

  private boolean hasDenseSiblings(Shard shard) {
    return denseExcessByPattern.getOrDefault(new IndexedName(shard.name).toPattern(), 0) >= 0;
  }

  private static boolean spansSeveralBlocks(List<Shard> shards) {
    return shards.stream()
            .map(it -> IndexedName.getParent(IndexedName.getParent(it.name)))
            .distinct()
            .count()
        > 1;
  }
}
