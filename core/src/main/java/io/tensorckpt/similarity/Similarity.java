package io.tensorckpt.similarity;

import io.tensorckpt.aggregate.FloatArrayMath;
import io.tensorckpt.aggregate.LshIndex;
import io.tensorckpt.checkpoint.pair.PrefixRule;
import io.tensorckpt.diff.NameNormalizer;
import io.tensorckpt.similarity.ModelSketch.Entry;
import io.tensorckpt.tensor.Shape;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.function.BiPredicate;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;

/**
 * The similarity of two models, estimated from their sketches. It does not show which came first.
 *
 * @param relativeL2 of the paired matrices; null if there are none
 * @param pairedFraction the fraction of the model's elements that were paired
 */
public record Similarity(
    String checkpoint,
    String relative,
    Relation relation,
    @Nullable Double relativeL2,
    @Nullable Double cosine,
    double pairedFraction)
    implements Serializable {
  public enum Relation {
    IDENTICAL,
    DERIVED,
    UNRELATED;

    @Override
    public String toString() {
      return name().toLowerCase(Locale.ROOT);
    }
  }

  private static final double MIN_COSINE = 0.3;

  /** In standard errors of the cosine of two unrelated sketches. */
  private static final double SIGNIFICANCE = 4.8;

  private static final double MIN_RELATED_FRACTION = 0.25;

  private static final Comparator<Similarity> NEAREST_FIRST =
      Comparator.comparing(Similarity::relation)
          .thenComparing(it -> it.pairedFraction < 0.5)
          .thenComparing(it -> Objects.requireNonNullElse(it.relativeL2, Double.MAX_VALUE))
          .thenComparing(Similarity::relative);

  /** Returns the {@code count} most similar, in order. */
  public static List<Similarity> selectNearest(List<Similarity> all, int count) {
    return all.stream().sorted(NEAREST_FIRST).limit(count).toList();
  }

  public static Similarity of(ModelSketch model, ModelSketch relative) {
    return compareWeights(
        model.selectWeights(), relative.selectWeights(), areIdentical(model, relative));
  }

  /** Returns a copy for models whose tensors are equal, but whose configs give other outputs. */
  Similarity asDerived() {
    return new Similarity(
        checkpoint, relative, Relation.DERIVED, relativeL2, cosine, pairedFraction);
  }

  /** Returns whether one prefix rule maps every tensor to an equal one, and none is left over. */
  private static boolean areIdentical(ModelSketch model, ModelSketch relative) {
    if (model.tensors().size() != relative.tensors().size()) {
      return false;
    }
    Map<String, Entry> modelEntries = indexByNormalizedName(model);
    Map<String, Entry> relativeEntries = indexByNormalizedName(relative);
    PrefixRule rule = findPrefixRule(modelEntries, relativeEntries);
    return modelEntries.entrySet().stream()
        .allMatch(entry -> {
          Entry counterpart = relativeEntries.get(rule.apply(entry.getKey()));
          return entry.getKey().startsWith(rule.dropped())
              && counterpart != null
              && entry.getValue().hasSameValues(counterpart);
        });
  }

  private static PrefixRule findPrefixRule(
      Map<String, Entry> modelEntries, Map<String, Entry> relativeEntries) {
    if (relativeEntries.keySet().containsAll(modelEntries.keySet())) {
      return PrefixRule.NONE;
    }
    return PrefixRule.rankRules(
            modelEntries.keySet(),
            relativeEntries.keySet(),
            (name, otherName) ->
                haveSameShape(modelEntries.get(name), relativeEntries.get(otherName)))
        .stream()
        .findFirst()
        .map(Map.Entry::getKey)
        .orElse(PrefixRule.NONE);
  }

  private static boolean haveSameShape(@Nullable Entry first, @Nullable Entry second) {
    return first != null && second != null && first.shape().equals(second.shape());
  }

  private static Similarity compareWeights(
      ModelSketch model, ModelSketch relative, boolean isIdentical) {
    Map<Entry, Entry> pairs = pairTensors(model, relative);
    double squares = 0;
    double baseSquares = 0;
    double differenceSquares = 0;
    long pairedElements = 0;
    int relatedCount = 0;
    for (Entry entry : model.tensors()) {
      Entry counterpart = pairs.get(entry);
      if (counterpart != null) {
        pairedElements += entry.shape().numel();
      }
      if (counterpart != null && entry.isInformative() && counterpart.isInformative()) {
        squares += Math.pow(entry.computeNorm(), 2);
        baseSquares += Math.pow(counterpart.computeNorm(), 2);
        differenceSquares += Math.pow(entry.distanceTo(counterpart), 2);
        relatedCount += areRelated(entry, counterpart) ? 1 : 0;
      }
    }
    long matrixCount = Math.min(countMatrices(model), countMatrices(relative));
    long elementCount = model.tensors().stream().mapToLong(entry -> entry.shape().numel()).sum();
    Relation relation =
        isIdentical
            ? Relation.IDENTICAL
            : relatedCount > 0 && relatedCount >= MIN_RELATED_FRACTION * matrixCount
                ? Relation.DERIVED
                : Relation.UNRELATED;
    return new Similarity(
        model.checkpoint(),
        relative.checkpoint(),
        relation,
        baseSquares == 0 ? null : Math.sqrt(differenceSquares / baseSquares),
        baseSquares == 0
            ? null
            : Math.min(
                1,
                (squares + baseSquares - differenceSquares) / 2 / Math.sqrt(squares * baseSquares)),
        (double) pairedElements / Math.max(1, elementCount));
  }

  private static long countMatrices(ModelSketch model) {
    return model.tensors().stream().filter(Entry::isInformative).count();
  }

  private static boolean areRelated(Entry first, Entry second) {
    // Small tensors agree by chance more easily, however long their sketches are.
    double degreesOfFreedom = (double) Math.min(first.sketch().length, first.shape().numel());
    return FloatArrayMath.cosine(first.sketch(), second.sketch())
        > Math.max(MIN_COSINE, Math.tanh(SIGNIFICANCE / Math.sqrt(degreesOfFreedom)));
  }

  /** Pairs by name if that gives a related tensor, else by the nearest sketch, else by name. */
  private static Map<Entry, Entry> pairTensors(ModelSketch model, ModelSketch relative) {
    Map<String, Entry> modelEntries = indexByNormalizedName(model);
    Map<String, Entry> relativeEntries = indexByNormalizedName(relative);
    BiPredicate<String, String> hasSameShape =
        (name, otherName) -> haveSameShape(modelEntries.get(name), relativeEntries.get(otherName));
    PrefixRule rule = findPrefixRule(modelEntries, relativeEntries);
    Map<Entry, Entry> pairs = new HashMap<>();
    Set<Entry> matched = new HashSet<>();
    List<Entry> unmatched = new ArrayList<>();
    modelEntries.forEach((name, entry) -> {
      String otherName = hasSameShape.test(name, rule.apply(name)) ? rule.apply(name) : name;
      Entry counterpart =
          hasSameShape.test(name, otherName) ? relativeEntries.get(otherName) : null;
      if (counterpart != null) {
        pairs.put(entry, counterpart);
      }
      if (counterpart != null && (!entry.isInformative() || areRelated(entry, counterpart))) {
        matched.add(counterpart);
      } else {
        unmatched.add(entry);
      }
    });
    Map<Shape, List<Entry>> candidatesByShape =
        relative.tensors().stream()
            .filter(entry -> !matched.contains(entry))
            .collect(Collectors.groupingBy(Entry::shape));
    Map<Shape, LshIndex> indexes = new HashMap<>();
    for (Entry entry : unmatched) {
      List<Entry> sameShape = candidatesByShape.getOrDefault(entry.shape(), List.of());
      LshIndex index =
          indexes.computeIfAbsent(
              entry.shape(), shape -> new LshIndex(sameShape.stream().map(Entry::sketch).toList()));
      Entry nearest = null;
      double minDistance = Double.POSITIVE_INFINITY;
      for (int candidate : index.findCandidates(entry.sketch())) {
        Entry second = sameShape.get(candidate);
        double distance = matched.contains(second) ? minDistance : entry.distanceTo(second);
        if (distance < minDistance) {
          nearest = second;
          minDistance = distance;
        }
      }
      if (nearest != null
          && (minDistance == 0 || (entry.isInformative() && areRelated(entry, nearest)))) {
        pairs.put(entry, nearest);
        matched.add(nearest);
      }
    }
    return pairs;
  }

  private static Map<String, Entry> indexByNormalizedName(ModelSketch model) {
    Map<String, Entry> entries = new LinkedHashMap<>();
    for (Entry entry : model.tensors()) {
      if (entries.putIfAbsent(NameNormalizer.normalizeName(entry.name()), entry) != null) {
        entries.put("\0" + entry.name(), entry);
      }
    }
    return entries;
  }
}
