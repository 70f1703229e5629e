package io.tensorckpt.audit;

import io.tensorckpt.format.JsonValue;
import io.tensorckpt.util.Formatting;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Comparator;
import java.util.List;
import java.util.regex.Pattern;

/**
 * The config keys, other than the top-level {@code num_hidden_layers}, that give the size of a
 * stack. They reveal missing last layers or experts, which leave no gap in the indices.
 */
final class DeclaredStackSizes {
  /**
   * @param key a dotted path in the config
   * @param prefix matches the prefixes of the stacks that {@code key} describes
   */
  private record Declaration(String key, Pattern prefix) {
    Declaration(String key, String prefixRegex) {
      this(key, Pattern.compile(prefixRegex));
    }
  }

  private static final String EXPERTS = ".*\\.experts\\.";

  private static final List<Declaration> DECLARATIONS =
      List.of(
          new Declaration("encoder_layers", "(model\\.)?encoder\\.layers\\."),
          new Declaration("decoder_layers", "(model\\.)?decoder\\.layers\\."),
          new Declaration("num_layers", "encoder\\.block\\."),
          new Declaration("num_decoder_layers", "decoder\\.block\\."),
          new Declaration("n_layers", "(distilbert\\.)?transformer\\.(layer|blocks)\\."),
          new Declaration(
              "text_config.num_hidden_layers",
              "(model\\.)?(language_model(\\.model)?|text_model\\.encoder)\\.layers\\."),
          new Declaration("num_local_experts", EXPERTS),
          new Declaration("num_experts", EXPERTS),
          new Declaration("n_routed_experts", EXPERTS));

  private DeclaredStackSizes() {}

  /**
   * Returns a detail for each key whose value exceeds the size of every stack that it describes.
   */
  static List<String> findTruncatedStacks(JsonValue config, Collection<LayerStack> stacks) {
    List<String> details = new ArrayList<>();
    for (Declaration declaration : DECLARATIONS) {
      long expectedSize = ArchitectureCheck.getSize(config, declaration.key);
      stacks.stream()
          .filter(it -> declaration.prefix.matcher(it.prefix()).matches())
          .max(Comparator.comparingInt(it -> it.layers().size()))
          .filter(it -> it.layers().size() < expectedSize)
          .ifPresent(it ->
              details.add(
                  Formatting.format(
                      "config.json has %s %d, but the weights have %d of %s*",
                      declaration.key, expectedSize, it.layers().size(), it.prefix())));
    }
    return details;
  }
}
