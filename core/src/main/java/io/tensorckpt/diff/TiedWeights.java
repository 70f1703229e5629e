package io.tensorckpt.diff;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.checkpoint.Embeddings;
import io.tensorckpt.checkpoint.TensorAliases;
import io.tensorckpt.format.ConfigFiles;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.regex.Pattern;
import java.util.stream.Collectors;

/** Matches the names that one side omits because it ties them to another tensor. */
final class TiedWeights {
  static final String RULE = "tied weights";
  private static final Pattern HEAD =
      Pattern.compile(
          "(^|\\.)(lm_head|predictions\\.decoder|lm_head\\.decoder|proj_out|vocab_projector)\\.weight$");

  private TiedWeights() {}

  static void pairTied(MatchState state, Checkpoint loaded, Checkpoint base, ConfigFiles configs) {
    List<Match> paired = List.copyOf(state.matches.values());
    pairSide(state, loaded, base, paired, true, configs);
    pairSide(state, base, loaded, paired, false, configs);
  }

  private static void pairSide(
      MatchState state,
      Checkpoint checkpoint,
      Checkpoint other,
      List<Match> paired,
      boolean isLoaded,
      ConfigFiles configs) {
    Map<String, TensorDescriptor> unpaired = isLoaded ? state.loaded : state.base;
    if (unpaired.isEmpty()) {
      return;
    }
    Map<String, String> ties = TensorAliases.findAliases(checkpoint);
    Map<String, TensorDescriptor> counterpartsByTie = new HashMap<>();
    List<TensorDescriptor> embeddings = new ArrayList<>();
    for (Match match : paired) {
      String name = Objects.requireNonNull(isLoaded ? match.loaded() : match.base()).name();
      TensorDescriptor counterpart =
          Objects.requireNonNull(isLoaded ? match.base() : match.loaded());
      if (!ties.isEmpty()) {
        counterpartsByTie.putIfAbsent(ties.getOrDefault(name, name), counterpart);
      }
      if (Embeddings.isInputEmbedding(counterpart.name())) {
        embeddings.add(counterpart);
      }
    }
    Set<String> otherNames =
        other.tensors().stream().map(TensorDescriptor::name).collect(Collectors.toSet());
    for (Iterator<TensorDescriptor> iterator = unpaired.values().iterator(); iterator.hasNext(); ) {
      TensorDescriptor tensor = iterator.next();
      TensorDescriptor counterpart =
          counterpartsByTie.get(ties.getOrDefault(tensor.name(), tensor.name()));
      if (counterpart == null
          && !embeddings.isEmpty()
          && HEAD.matcher(tensor.name()).find()
          && embeddings.get(0).shape().equals(tensor.shape())
          && Embeddings.areTiedByConfig(other, configs).orElse(false)) {
        counterpart = embeddings.get(0);
      }
      // A side that has the name itself does not tie it.
      if (counterpart != null && !otherNames.contains(tensor.name())) {
        state.addMatch(
            isLoaded ? tensor : counterpart.withName(tensor.name()),
            isLoaded ? counterpart : tensor,
            RULE);
        iterator.remove();
      }
    }
  }
}
