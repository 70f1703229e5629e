package io.tensorckpt.diff;

import java.util.List;
import java.util.regex.Pattern;
import java.util.stream.Stream;

/** Normalizes the variants of a tensor's name that libraries use. */
public final class NameNormalizer {
  /**
   * @param substring a substring of every name that the pattern matches, for a fast pre-check
   */
  private record Variant(String rule, String substring, Pattern pattern, String replacement) {
    Variant(String rule, String clue, String pattern, String usual) {
      this(rule, clue, Pattern.compile(pattern), usual);
    }

    String apply(String name) {
      return name.contains(substring) ? pattern.matcher(name).replaceAll(replacement) : name;
    }
  }

  private static final String WRAPPER = "a wrapper's name";
  private static final String GAMMA = "gamma and beta";
  private static final String WEIGHT_NORM = "the spelling of a weight norm";
  private static final String EXPERTS = "the spelling of experts";
  private static final List<Variant> ALL =
      List.of(
          new Variant(
              WRAPPER,
              "_mod",
              "(?<=^|\\.)(_orig_mod|_(checkpoint|fsdp)_wrapped_module|_forward_module)\\.",
              ""),
          new Variant(WRAPPER, "module.", "^(module\\.)+", ""),
          new Variant(GAMMA, ".gamma", "\\.gamma$", ".weight"),
          new Variant(GAMMA, ".beta", "\\.beta$", ".bias"),
          new Variant(
              WEIGHT_NORM, "original0", "parametrizations\\.weight\\.original0$", "weight_g"),
          new Variant(
              WEIGHT_NORM, "original1", "parametrizations\\.weight\\.original1$", "weight_v"),
          new Variant(EXPERTS, "block_sparse_moe", "block_sparse_moe", "mlp"),
          new Variant(EXPERTS, ".w1.", "(experts\\.\\d+)\\.w1\\.", "$1.gate_proj."),
          new Variant(EXPERTS, ".w2.", "(experts\\.\\d+)\\.w2\\.", "$1.down_proj."),
          new Variant(EXPERTS, ".w3.", "(experts\\.\\d+)\\.w3\\.", "$1.up_proj."));

  private NameNormalizer() {}

  public static String normalizeName(String name) {
    for (Variant spelling : ALL) {
      name = spelling.apply(name);
    }
    return name;
  }

  /** Returns the rules by which the two names differ, apart from a prefix. */
  static Stream<String> findDifferingRules(String name, String other) {
    return ALL.stream()
        .filter(it -> it.apply(name).equals(name) != it.apply(other).equals(other))
        .map(Variant::rule)
        .distinct();
  }
}
