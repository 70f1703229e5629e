package io.tensorckpt.checkpoint.distributed;

import io.tensorckpt.format.dcp.DcpFileNames;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.InvalidDataException;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.SortedSet;
import java.util.TreeSet;

/**
 * Detects a missing file among DCP's {@code shard-RANK-model-NUMBER-of-COUNT.safetensors}. They
 * store no global shapes, and a rank writes only the numbers that it has tensors for.
 */
public final class DcpFileCheck {
  /** By file number, and then by rank. */
  private final Map<Integer, Map<Integer, RankFile>> files = new HashMap<>();

  private final Map<String, SortedSet<Integer>> ranksByTensor = new HashMap<>();
  private int fileCount;

  private DcpFileCheck(List<RankFile> rankFiles) {
    for (RankFile file : rankFiles) {
      DcpFileNames.SafetensorsName name =
          DcpFileNames.parseSafetensorsName(file.file().name()).orElseThrow();
      files.computeIfAbsent(name.fileNumber(), key -> new HashMap<>()).put(name.rank(), file);
      fileCount = Math.max(fileCount, name.fileCount());
      for (TensorDescriptor tensor : file.contents().tensors()) {
        ranksByTensor.computeIfAbsent(tensor.name(), key -> new TreeSet<>()).add(name.rank());
      }
    }
  }

  /**
   * @throws InvalidDataException if no rank has some file number, or a rank does not have one that
   *     it needs
   */
  public static void requireAllFiles(List<RankFile> rankFiles) {
    DcpFileCheck check = new DcpFileCheck(rankFiles);
    Set<SortedSet<Integer>> shardGroups = new HashSet<>(check.ranksByTensor.values());
    Set<Integer> allRanks = new HashSet<>();
    check.files.values().forEach(filesByRank -> allRanks.addAll(filesByRank.keySet()));
    for (int number = 1; number <= check.fileCount; number++) {
      Map<Integer, RankFile> filesByRank = check.files.get(number);
      if (filesByRank == null) {
        throw new InvalidDataException(
            "file %d of %d is missing: no rank has it", number, check.fileCount);
      } else if (filesByRank.size() < allRanks.size()) {
        check.requireAllShards(number, filesByRank, shardGroups);
      }
    }
  }

  /**
   * Ranks that share one tensor also share the others of a file. So a rank may not have a file only
   * if its peers' tensors in that file have all their shards without it, as with replicas.
   */
  private void requireAllShards(
      int number, Map<Integer, RankFile> filesByRank, Set<SortedSet<Integer>> shardGroups) {
    Map<Integer, Integer> minShardCounts = new HashMap<>();
    filesByRank.forEach((rank, file) -> {
      for (TensorDescriptor tensor : file.contents().tensors()) {
        minShardCounts.merge(
            rank, ranksByTensor.getOrDefault(tensor.name(), new TreeSet<>()).size(), Math::min);
      }
    });
    for (SortedSet<Integer> group : shardGroups) {
      int shardCount =
          group.stream()
              .mapToInt(rank -> minShardCounts.getOrDefault(rank, group.size()))
              .min()
              .orElseThrow();
      for (int rank : group) {
        if (shardCount < group.size() && !filesByRank.containsKey(rank)) {
          throw new InvalidDataException(
              "shard-%05d-model-%05d-of-%05d.safetensors is missing: expected %d shards of each tensor in that file, found %d",
              rank, number, fileCount, group.size(), shardCount);
        }
      }
    }
  }
}
