package io.tensorckpt.checkpoint.pair;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.checkpoint.DiscoveryResult;
import io.tensorckpt.checkpoint.PaddleVariableGrouping;
import io.tensorckpt.format.megatron.MegatronModel;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.Predicate;
import java.util.stream.Collectors;

/** Decides which loaded checkpoint is compared with which base. */
public final class Pairing {
  private Pairing() {}

  public static List<Pair> pair(
      DiscoveryResult loaded, DiscoveryResult base, Predicate<Checkpoint> mayBeRelated) {
    Map<String, Checkpoint> loadedByPath = indexByRelativePath(withoutMegatronState(loaded, base));
    Map<String, Checkpoint> baseByPath = indexByRelativePath(withoutMegatronState(base, loaded));
    if (baseByPath.size() != 1) {
      return pairByRelativePath(loadedByPath, baseByPath);
    }
    Checkpoint singleBase = baseByPath.values().iterator().next();

    List<Pair> pairs = new ArrayList<>();
    for (Checkpoint each : loadedByPath.values()) {
      boolean related =
          loadedByPath.size() == 1 || singleBase.failure() != null || mayBeRelated.test(each);
      pairs.add(new Pair(each, related ? singleBase : null));
    }
    if (pairs.stream().noneMatch(Pair::isComplete)) {
      pairs.add(new Pair(null, singleBase));
    }
    return pairs;
  }

  /** Against a conversion, Megatron's files of training state have no counterpart to compare. */
  private static DiscoveryResult withoutMegatronState(DiscoveryResult side, DiscoveryResult other) {
    Predicate<Checkpoint> isMegatron = it -> it.hubNames() instanceof MegatronModel;
    if (side.checkpoints().stream().noneMatch(isMegatron)
        || other.checkpoints().stream().anyMatch(isMegatron.or(Checkpoint::isTrainingState))) {
      return side;
    }
    return side.withCheckpoints(
        side.checkpoints().stream()
            .filter(it -> !it.isTrainingState() || it.failure() != null)
            .toList());
  }

  /**
   * Returns the pairs that {@link #pair} gives for {@code part}, if there is a single base and the
   * other parts hold several of its relatives.
   */
  public static List<Pair> pairPart(
      DiscoveryResult part, DiscoveryResult base, Predicate<Checkpoint> mayBeRelated) {
    Checkpoint singleBase = indexByRelativePath(base).values().iterator().next();
    return withoutMegatronState(part, base).checkpoints().stream()
        .filter(Pairing::hasWeights)
        .map(each -> new Pair(each, mayBeRelated.test(each) ? singleBase : null))
        .toList();
  }

  private static boolean hasWeights(Checkpoint checkpoint) {
    return !checkpoint.tensors().isEmpty() || checkpoint.failure() != null;
  }

  /** Returns whether there is one base, so that each loaded checkpoint is paired independently. */
  public static boolean hasSingleCheckpoint(DiscoveryResult base) {
    return indexByRelativePath(base).size() == 1;
  }

  public static Predicate<Checkpoint> createSharedNameFilter(DiscoveryResult base) {
    Set<String> names =
        base.checkpoints().stream()
            .flatMap(checkpoint -> checkpoint.tensors().stream())
            .map(TensorDescriptor::name)
            .collect(Collectors.toSet());
    return other -> other.tensors().stream().anyMatch(tensor -> names.contains(tensor.name()));
  }

  /** Indexes the checkpoints by path relative to the root, omitting those without tensors. */
  static Map<String, Checkpoint> indexByRelativePath(DiscoveryResult inventory) {
    List<Checkpoint> weights =
        inventory.checkpoints().stream().filter(Pairing::hasWeights).toList();
    Map<String, Checkpoint> checkpointsByPath = new LinkedHashMap<>();
    for (Checkpoint each : weights.isEmpty() ? inventory.checkpoints() : weights) {
      String path = each.path();
      if (PaddleVariableGrouping.isVariablesPath(path)) {
        path = PathUtils.getParent(path);
      } else if (!each.files().isEmpty() && !PathUtils.isWithin(each.files().get(0).path(), path)) {
        // A glob, in which the directory name is escaped.
        path = PathUtils.resolve(each.directory(), PathUtils.getFileName(path));
      }
      checkpointsByPath.put(
          path.substring(Math.min(path.length(), inventory.root().length())), each);
    }
    return checkpointsByPath;
  }

  /**
   * Pairs equal paths, and then the unmatched checkpoints of a directory if each side has just one.
   */
  static List<Pair> pairByRelativePath(
      Map<String, Checkpoint> loaded, Map<String, Checkpoint> base) {
    Map<String, List<String>> unmatchedLoaded = groupUnmatchedByDirectory(loaded, base);
    Map<String, List<String>> unmatchedBase = groupUnmatchedByDirectory(base, loaded);
    List<Pair> pairs = new ArrayList<>();
    Set<String> pairedPaths = new HashSet<>();
    loaded.forEach((relativePath, checkpoint) -> {
      List<String> loadedPaths =
          unmatchedLoaded.getOrDefault(PathUtils.getParent(relativePath), List.of());
      List<String> basePaths =
          unmatchedBase.getOrDefault(PathUtils.getParent(relativePath), List.of());
      String basePath =
          loadedPaths.equals(List.of(relativePath)) && basePaths.size() == 1
              ? basePaths.get(0)
              : relativePath;
      pairedPaths.add(basePath);
      pairs.add(new Pair(checkpoint, base.get(basePath)));
    });
    base.forEach((relativePath, checkpoint) -> {
      if (!pairedPaths.contains(relativePath)) {
        pairs.add(new Pair(null, checkpoint));
      }
    });
    return pairs;
  }

  private static Map<String, List<String>> groupUnmatchedByDirectory(
      Map<String, Checkpoint> side, Map<String, Checkpoint> other) {
    return side.keySet().stream()
        .filter(relativePath -> !other.containsKey(relativePath))
        .collect(Collectors.groupingBy(PathUtils::getParent));
  }
}
