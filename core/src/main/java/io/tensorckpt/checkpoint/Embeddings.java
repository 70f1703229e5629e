package io.tensorckpt.checkpoint;

import io.tensorckpt.format.ConfigFiles;
import io.tensorckpt.format.JsonValue;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.tensor.InvalidDataException;
import java.util.List;
import java.util.Optional;
import java.util.regex.Pattern;
import java.util.stream.Stream;

/** The names of transformers' input embeddings and output heads, and whether a config ties them. */
public final class Embeddings {
  public static final String HEAD = "lm_head.weight";

  public static final String TIE_KEY = "tie_word_embeddings";

  /** The keys under which a composite model nests the config of its language model. */
  public static final List<String> TEXT_CONFIG_KEYS =
      List.of("text_config", "llm_config", "language_config", "decoder");

  private static final Pattern INPUT_NAME =
      Pattern.compile(
          "(^|\\.)(embed_tokens|wte|word_embeddings|shared|tok_embeddings|token_embd|embed_in)\\.weight$");

  private static final Pattern HEAD_NAME =
      Pattern.compile(
          "((^|\\.)(lm_head|(lm_head|head|predictions|mlm_score)\\.decoder|lm_head\\.out_proj|embed_out|unembed)"
              + "|^(proj_out|output_projection|output|head|decoder|vocab_projector|generator_lm_head|lm_loss"
              + "|pred_layer\\.proj))\\.weight$");

  private Embeddings() {}

  public static boolean isInputEmbedding(String name) {
    return name.endsWith(".weight") && INPUT_NAME.matcher(name).find();
  }

  /** Returns whether {@code name} is that of an input embedding or a head. */
  public static boolean isTokenMatrix(String name) {
    return isInputEmbedding(name) || isHead(name);
  }

  /** Returns whether some architecture gives this name to its projection onto the vocabulary. */
  public static boolean isHead(String name) {
    return name.endsWith(".weight") && HEAD_NAME.matcher(name).find();
  }

  /**
   * Returns whether {@code config} or its text config sets {@code tie_word_embeddings} to true, or
   * empty if neither has the key.
   */
  public static Optional<Boolean> findTieSetting(JsonValue config) {
    return Stream.concat(Stream.of(config), TEXT_CONFIG_KEYS.stream().map(config::get))
        .map(section -> section.get(TIE_KEY))
        .filter(setting -> !setting.isMissing())
        .map(JsonValue::isSet)
        .reduce(Boolean::logicalOr);
  }

  /**
   * Returns whether the checkpoint's {@code config.json} ties the head to the embedding, which is
   * the default, or empty if that file is missing or unreadable.
   */
  public static Optional<Boolean> areTiedByConfig(Checkpoint checkpoint, ConfigFiles configs) {
    try {
      JsonValue config = configs.readFile(checkpoint.directory(), ConfigFiles.MODEL_CONFIG);
      return config.isMissing()
          ? Optional.empty()
          : Optional.of(findTieSetting(config).orElse(true));
    } catch (InvalidDataException | FileReadException unreadable) {
      return Optional.empty();
    }
  }
}
