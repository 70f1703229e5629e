package io.tensorckpt.diff;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.checkpoint.pair.PrefixRule;
import io.tensorckpt.format.ConfigFiles;
import io.tensorckpt.source.converted.MinusOneSource;
import io.tensorckpt.source.descriptor.ConvertedSource;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** Matches the tensors of two checkpoints. Each step takes linear time. */
public final class Alignment {
  private static final String SPELLING_RULE = "another spelling";
  private static final int MAX_PREFIX_RULES = 4;

  /** A prefix that pairs this many tensors is trusted, even if most others stay unpaired. */
  private static final int MIN_TRUSTED_MATCHES = 8;

  private final Checkpoint loaded;
  private final Checkpoint base;
  private final MatchState state;

  public Alignment(Checkpoint loaded, Checkpoint base, boolean usesRules) {
    this.loaded = loaded;
    this.base = base;
    state = new MatchState(loaded.tensors(), base.tensors());
    if (usesRules && !state.isComplete()) {
      state.loaded = MatchState.mapKeys(state.loaded, NameNormalizer::normalizeName);
      state.base = MatchState.mapKeys(state.base, NameNormalizer::normalizeName);
      pairByRules(SPELLING_RULE);
    }
  }

  private void pairByRules(String defaultRule) {
    pairEqualKeys(PrefixRule.NONE, defaultRule);
    FusedProjections.pairFused(state, PrefixRule.NONE);
    pairByPrefixes();
  }

  private void pairEqualKeys(PrefixRule prefix, String defaultRule) {
    for (String key : List.copyOf(state.loaded.keySet())) {
      String baseKey = prefix.apply(key);
      if (state.haveCompatibleShapes(key, baseKey)) {
        Stream<String> spellings =
            NameNormalizer.findDifferingRules(
                getName(state.loaded, key), getName(state.base, baseKey));
        String rule =
            Stream.concat(
                    key.equals(baseKey) ? Stream.of() : Stream.of(prefix.toString()), spellings)
                .collect(Collectors.joining(Match.RULE_SEPARATOR));
        state.pairKeys(key, baseKey, rule.isEmpty() ? defaultRule : rule);
      }
    }
  }

  private static String getName(Map<String, TensorDescriptor> side, String key) {
    return Objects.requireNonNull(side.get(key)).name();
  }

  private void pairByPrefixes() {
    for (int round = 0; round < MAX_PREFIX_RULES && !state.isComplete(); round++) {
      List<Map.Entry<PrefixRule, Integer>> ranked =
          PrefixRule.rankRules(
              state.loaded.keySet(), state.base.keySet(), state::haveCompatibleShapes);
      int matchCount = ranked.isEmpty() ? 0 : ranked.get(0).getValue();
      boolean isMajority =
          state.matches.isEmpty()
              && 2 * matchCount >= Math.min(state.loaded.size(), state.base.size());
      if (matchCount == 0 || (matchCount < MIN_TRUSTED_MATCHES && !isMajority)) {
        return;
      }
      PrefixRule best = ranked.get(0).getKey();
      if (ranked.stream()
          .skip(1)
          .limit(MIN_TRUSTED_MATCHES)
          .anyMatch(alternative ->
              2 * alternative.getValue() > matchCount
                  && areConflicting(best, alternative.getKey()))) {
        return;
      }
      pairEqualKeys(best, SPELLING_RULE);
      FusedProjections.pairFused(state, best);
    }
  }

  /** Returns whether both rules would match the same tensor, as with a student and its teacher. */
  private boolean areConflicting(PrefixRule first, PrefixRule other) {
    Set<String> keys =
        state.loaded.keySet().stream()
            .filter(key -> state.haveCompatibleShapes(key, first.apply(key)))
            .collect(Collectors.toSet());
    Set<String> baseKeys = keys.stream().map(first::apply).collect(Collectors.toSet());
    return state.loaded.keySet().stream()
        .anyMatch(key ->
            state.haveCompatibleShapes(key, other.apply(key))
                && (keys.contains(key) || baseKeys.contains(other.apply(key))));
  }

  public Checkpoint loaded() {
    return loaded;
  }

  public Checkpoint base() {
    return base;
  }

  public boolean isComplete() {
    return state.isComplete();
  }

  /** Returns the number of the base's elements that have a counterpart. */
  public long countPairedElements() {
    return countElements(base.tensors()) - countElements(state.base.values());
  }

  private static long countElements(Collection<TensorDescriptor> tensors) {
    return tensors.stream().mapToLong(TensorDescriptor::numel).sum();
  }

  /**
   * Matches by ties and values, which may read files. Returns the loaded tensors, then the base's
   * unmatched ones.
   */
  public List<Match> finishMatching(AlignMode align, ConfigFiles configs) {
    if (align != AlignMode.EXACT) {
      if (!state.isComplete() && MemoryNameKeys.renameKeys(state, loaded, base, configs)) {
        pairByRules(MemoryNameKeys.RULE);
      }
      TiedWeights.pairTied(state, loaded, base, configs);
    }
    if (!state.isComplete()
        && (align == AlignMode.VALUES
            || (align == AlignMode.AUTO
                && 2 * countPairedElements() < countElements(base.tensors())))) {
      ValuePairing.pairByValues(state, configs.access());
      TiedWeights.pairTied(state, loaded, base, configs);
    }
    List<Match> matches = new ArrayList<>();
    for (TensorDescriptor tensor : loaded.tensors()) {
      Match match = state.matches.remove(tensor.name());
      matches.add(
          match == null
              ? new Match(tensor, null, UnusedWeights.findRule(tensor, loaded, configs))
              : ignoreOffsetRounding(match));
    }
    matches.addAll(state.matches.values());
    for (TensorDescriptor removed : state.base.values()) {
      matches.add(new Match(null, removed, UnusedWeights.findRule(removed, base, configs)));
    }
    return matches;
  }

  /**
   * GGUF stores some norm weights plus one, which rounds. Undoing that must not show as a change.
   */
  private static Match ignoreOffsetRounding(Match match) {
    return new Match(
        roundToward(match.loaded(), match.base()),
        roundToward(match.base(), match.loaded()),
        match.rule());
  }

  private static @Nullable TensorDescriptor roundToward(
      @Nullable TensorDescriptor tensor, @Nullable TensorDescriptor other) {
    return tensor != null
            && other != null
            && tensor.data() instanceof MinusOneSource shifted
            && !(other.data() instanceof MinusOneSource)
            && other.shape().equals(tensor.shape())
            && other.dtype().isFloating()
        ? tensor.withData(
            tensor.dtype(),
            tensor.shape(),
            new MinusOneSource(shifted.source(), ConvertedSource.of(other, DType.FLOAT32)))
        : tensor;
  }
}
