package io.tensorckpt.transform.merge;

import io.tensorckpt.checkpoint.pair.PrefixRule;
import io.tensorckpt.tensor.InvalidDataException;
import java.util.List;
import java.util.Map;

/** Finds the prefix by which an adapter's names differ from its base's. */
final class PrefixInference {
  private PrefixInference() {}

  /**
   * Returns the rule that maps the most names to {@code parameters}. Fails if two rules map equally
   * many, to different tensors.
   *
   * @param targets for each tensor of the adapter, the names that its target may have
   */
  static PrefixRule findRule(List<List<String>> targets, ModelParameters parameters) {
    if (targets.stream().allMatch(names -> names.stream().anyMatch(parameters::hasName))) {
      return PrefixRule.NONE;
    }
    List<String> names = targets.stream().flatMap(List::stream).distinct().toList();
    List<Map.Entry<PrefixRule, Integer>> ranked =
        PrefixRule.rankRules(names, parameters.listNames(), (name, target) -> true);
    // Each submodel may have its own prefix.
    if (ranked.isEmpty()
        || ranked.get(0).getValue()
            < names.stream().flatMap(name -> parameters.findName(name).stream()).count()) {
      return PrefixRule.NONE;
    }
    PrefixRule best = ranked.get(0).getKey();
    for (Map.Entry<PrefixRule, Integer> other : ranked.subList(1, ranked.size())) {
      if (other.getValue().equals(ranked.get(0).getValue())
          && !listTargets(names, best, parameters)
              .equals(listTargets(names, other.getKey(), parameters))) {
        throw InvalidDataException.invalidArgument(
            "the adapter's tensors would fit the base under %s and under %s", best, other.getKey());
      }
    }
    return best;
  }

  private static List<List<String>> listTargets(
      List<String> names, PrefixRule rule, ModelParameters parameters) {
    return names.stream().map(rule::apply).map(parameters::listStoredNames).toList();
  }
}
