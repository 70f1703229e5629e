package io.tensorckpt.audit;

import io.tensorckpt.checkpoint.NaturalOrder;
import io.tensorckpt.diff.Match;
import io.tensorckpt.scan.Explanation;
import io.tensorckpt.scan.TensorDiff;
import io.tensorckpt.scan.TensorMetadata;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.function.Function;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/**
 * Checks that the pairing of one model's tensors is one consistent renaming and layout. Otherwise
 * pairing by rule or by value would undo a fault, such as swapped layers, and report equality.
 */
final class PairingConsistency {
  private static final String NO_PREFIX = "no prefix";

  /** The patterns of two paired names. */
  record Mapping(String pattern, String basePattern) {}

  private record NamePair(String name, String baseName) {
    @Override
    public String toString() {
      return name + " -> " + baseName;
    }
  }

  /** A matrix of a layer, or a transposed one outside the layers. */
  private record Layout(String name, boolean isSquare, boolean isTransposed, boolean isRenamed) {}

  private final Map<Mapping, List<NamePair>> valuePairsByMapping = new HashMap<>();
  private final Set<String> patternsPairedByName = new HashSet<>();

  /** By the first segments of both names, and then by prefix rule: the least name. */
  private final Map<List<String>, Map<String, String>> examplesByRoots = new HashMap<>();

  private final List<Layout> transposed = new ArrayList<>();

  /** By pattern, the layers' matrices that kept their layout: the one with the least name. */
  private final Map<String, Layout> untransposedByPattern = new HashMap<>();

  private boolean hasUnprefixedLayer;

  void add(TensorDiff diff, TensorMetadata loaded, TensorMetadata base) {
    String rule = diff.rule();
    if (!loaded.isWeight() || Match.isTiedRule(rule) || Match.isAmbiguousRule(rule)) {
      return;
    }
    String basePattern = NamePatterns.toPattern(base.name());
    boolean isInLayer = !basePattern.equals(base.name());
    boolean isPairedByValue = Match.isValueRule(rule);
    if (!isPairedByValue) {
      patternsPairedByName.add(basePattern);
      addPrefix(rule, loaded, base, isInLayer);
    } else if (loaded.shape().rank() >= 2 || ValueChanges.isUnchanged(diff)) {
      // Trained vectors resemble each other, so their pairing is no evidence of a fault.
      valuePairsByMapping
          .computeIfAbsent(
              new Mapping(NamePatterns.toPattern(loaded.name()), basePattern),
              mapping -> new ArrayList<>())
          .add(new NamePair(loaded.name(), base.name()));
    }
    if (loaded.shape().rank() == 2) {
      Layout layout =
          new Layout(
              loaded.name(),
              loaded.shape().dim(0) == loaded.shape().dim(1),
              Match.isTransposedRule(rule) || diff.explanation() == Explanation.TRANSPOSED,
              isPairedByValue);
      if (layout.isTransposed && (isInLayer || !isPairedByValue)) {
        transposed.add(layout);
      } else if (isInLayer && (isPairedByValue || diff.counts() != null)) {
        untransposedByPattern.merge(
            basePattern,
            layout,
            (first, next) -> first.name.compareTo(next.name) < 0 ? first : next);
      }
    }
  }

  private void addPrefix(
      String rule, TensorMetadata loaded, TensorMetadata base, boolean isInLayer) {
    // An exporter's restored names have no consistent prefix, and a fused pair's rule omits it.
    if (Match.isLayoutRule(rule)
        || Stream.of(loaded, base).anyMatch(it -> !it.name().equals(it.storedName()))) {
      return;
    }
    String prefixRule = Match.findPrefixRule(rule).orElse(NO_PREFIX);
    hasUnprefixedLayer |= isInLayer && prefixRule.equals(NO_PREFIX);
    examplesByRoots
        .computeIfAbsent(
            List.of(NamePatterns.getRoot(loaded.name()), NamePatterns.getRoot(base.name())),
            roots -> new TreeMap<>())
        .merge(
            prefixRule, loaded.name(), (first, next) -> first.compareTo(next) < 0 ? first : next);
  }

  /** Returns whether a transposed matrix was paired by its name. */
  boolean hasTransposedByName() {
    return transposed.stream().anyMatch(layout -> !layout.isRenamed);
  }

  /** Returns a clause for each inconsistency. */
  List<String> findFaults() {
    List<String> faults = new ArrayList<>();
    Set<String> misnamed = findMisnamed();
    if (!misnamed.isEmpty()) {
      faults.add(NamePatterns.describeTensors(misnamed, "renamed inconsistently"));
    }
    faults.addAll(findPartialPrefixes());
    faults.addAll(findInconsistentLayouts());
    return faults;
  }

  private Set<String> findMisnamed() {
    Map<String, Long> targetCounts = countMappings(Mapping::pattern);
    Map<String, Long> sourceCounts = countMappings(Mapping::basePattern);
    Map<String, Long> pairCounts = new HashMap<>();
    valuePairsByMapping.forEach(
        (mapping, pairs) -> pairCounts.merge(mapping.basePattern, (long) pairs.size(), Long::sum));
    Set<String> misnamed = new TreeSet<>(NaturalOrder::compare);
    valuePairsByMapping.forEach((mapping, pairs) -> {
      // One pattern may map to many, as numbered names do. Crossed modules split both patterns.
      boolean hasManyTargets = targetCounts.getOrDefault(mapping.pattern, 0L) > 1;
      boolean hasManySources = sourceCounts.getOrDefault(mapping.basePattern, 0L) > 1;
      boolean isCrossed =
          hasManyTargets
              && hasManySources
              && 2L * pairs.size() <= pairCounts.getOrDefault(mapping.basePattern, 0L);
      if (isCrossed || patternsPairedByName.contains(mapping.basePattern)) {
        pairs.forEach(pair -> misnamed.add(pair.toString()));
      } else if (!hasManyTargets && !hasManySources) {
        findReordered(pairs).forEach(pair -> misnamed.add(pair.toString()));
      }
    });
    for (Mapping mapping : ExchangedTokens.findMappings(valuePairsByMapping.keySet())) {
      valuePairsByMapping
          .getOrDefault(mapping, List.of())
          .forEach(pair -> misnamed.add(pair.toString()));
    }
    return misnamed;
  }

  private Map<String, Long> countMappings(Function<Mapping, String> side) {
    return valuePairsByMapping.keySet().stream()
        .collect(Collectors.groupingBy(side, Collectors.counting()));
  }

  /** Returns the pairs whose indices have another rank than in the base. Offsets are allowed. */
  private static List<NamePair> findReordered(List<NamePair> pairs) {
    List<NamePair> loadedOrder = sortByIndices(pairs, NamePair::name);
    List<NamePair> baseOrder = sortByIndices(pairs, NamePair::baseName);
    List<NamePair> reordered = new ArrayList<>();
    for (int i = 0; i < pairs.size(); i++) {
      if (!loadedOrder.get(i).equals(baseOrder.get(i))) {
        reordered.add(loadedOrder.get(i));
      }
    }
    return reordered;
  }

  private static List<NamePair> sortByIndices(
      List<NamePair> pairs, Function<NamePair, String> side) {
    return pairs.stream()
        .map(pair -> Map.entry(NamePatterns.parseIndices(side.apply(pair)), pair))
        .sorted(Map.Entry.comparingByKey(Arrays::compare))
        .map(Map.Entry::getValue)
        .toList();
  }

  /** A head may keep its name while a prefix wraps the rest, but a stack of layers may not. */
  private List<String> findPartialPrefixes() {
    return examplesByRoots.values().stream()
        .filter(examples -> hasUnprefixedLayer || examples.size() > 1)
        .flatMap(examples -> examples.entrySet().stream())
        .filter(example -> !example.getKey().equals(NO_PREFIX))
        .map(example ->
            example.getKey()
                + " applies to only a part of the model, such as "
                + example.getValue())
        .sorted()
        .toList();
  }

  /**
   * A layout step transposes all of the layers' matrices. A loader rejects a non-square matrix in
   * the wrong layout, so under equal names a step that transposes only square ones is a fault too.
   */
  private List<String> findInconsistentLayouts() {
    if (transposed.isEmpty()) {
      return List.of();
    }
    boolean isUniform = untransposedByPattern.isEmpty();
    if (hasTransposedByName()) {
      return isUniform && transposed.size() > 1 && !transposed.stream().allMatch(Layout::isSquare)
          ? List.of()
          : List.of(describeLayouts(transposed, "transposed"));
    } else if (isUniform) {
      return List.of();
    }
    List<Layout> untransposed = List.copyOf(untransposedByPattern.values());
    if (transposed.stream().allMatch(Layout::isSquare)) {
      return List.of(describeLayouts(transposed, "transposed, unlike the other matrices"));
    }
    Set<String> transposedPatterns =
        transposed.stream().map(it -> NamePatterns.toPattern(it.name)).collect(Collectors.toSet());
    List<Layout> exceptions =
        untransposed.stream()
            .filter(
                it -> it.isSquare || transposedPatterns.contains(NamePatterns.toPattern(it.name)))
            .toList();
    if (exceptions.isEmpty()) {
      return List.of();
    }
    return List.of(
        transposed.size() <= untransposed.size()
            ? describeLayouts(transposed, "transposed, unlike the other matrices")
            : describeLayouts(exceptions, "not transposed, unlike the other matrices"));
  }

  private static String describeLayouts(List<Layout> layouts, String predicate) {
    return NamePatterns.describeTensors(layouts.stream().map(Layout::name).toList(), predicate);
  }
}
