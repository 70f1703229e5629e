package io.tensorckpt.write;

import java.util.Set;
import java.util.regex.Pattern;

/** Classifies sidecars by the fixed names under which loaders look for them. */
final class SidecarNames {
  static final String ADAPTER_CONFIG = "adapter_config.json";

  private static final String TEMPLATE_DIRECTORY = "additional_chat_templates";
  private static final Pattern VOCABULARY =
      Pattern.compile(
          "tokenizer(\\.[\\d.]+)?\\.json|tokenizer\\.model(\\.v\\w+)?|vocab\\.(json|txt)|tekken\\.json"
              + "|(spiece|spm|spm_char|tiktoken|sentencepiece(\\.bpe)?)\\.model|(source|target)\\.spm"
              + "|prophetnet\\.tokenizer|vocab-(src|tgt)\\.json|[^/]+\\.tiktoken");
  private static final Pattern TOKENIZER_SETTINGS =
      Pattern.compile(
          "(tokenizer_config|special_tokens_map|added_tokens|normalizer|entity_vocab|target_vocab"
              + "|byte_maps|word_pronunciation|word_shape)\\.json|merges\\.txt|bpe\\.codes");
  private static final Pattern CHAT_TEMPLATE =
      Pattern.compile("chat_template\\.(jinja|json)|" + TEMPLATE_DIRECTORY + "/[^/]+\\.jinja");
  private static final Pattern CONFIG =
      Pattern.compile(
          "((generation|preprocessor|processor|video_preprocessor|audio_tokenizer|sentence_bert)_config"
              + "|config_sentence_transformers|modules|model_index)\\.json");

  /** Read only if a tokenizer's config asks for them. A user's own file may have such a name. */
  private static final Pattern TOKENIZER_RESOURCE =
      Pattern.compile("dict\\.txt|emoji\\.json|tokenization_\\w+\\.py");

  /** Wide enough for the files of custom models. It never decides that a file is removed. */
  private static final Pattern MODEL_SPECIFIC =
      Pattern.compile(
          "(?s)[^/]*config[^/]*\\.json|params\\.json|[^/]*\\.spm"
              + "|(tokenizer|vocab|chat_template|special_tokens_map|added_tokens|sentencepiece)[^/]*");

  private SidecarNames() {}

  private static boolean isVocabulary(String name) {
    return VOCABULARY.matcher(name).matches();
  }

  private static boolean isChatTemplate(String name) {
    return CHAT_TEMPLATE.matcher(name).matches();
  }

  /**
   * Returns whether a loader reads {@code name}, relative to the model's directory, as part of the
   * tokenizer.
   */
  static boolean isTokenizer(String name) {
    return isVocabulary(name) || isChatTemplate(name) || TOKENIZER_SETTINGS.matcher(name).matches();
  }

  static boolean isTokenizerResource(String name) {
    return TOKENIZER_RESOURCE.matcher(name).matches();
  }

  /** Returns whether a loader reads {@code name} as part of the tokenizer or as a config. */
  static boolean isReadByLoaders(String name) {
    return isTokenizer(name) || ModelConfig.NAMES.contains(name) || CONFIG.matcher(name).matches();
  }

  /**
   * Returns whether the file {@code name} must not stay beside {@code incomingNames}. Files of two
   * tokenizers do not work together, so a new vocabulary supersedes the whole tokenizer.
   */
  static boolean isSupersededBy(String name, Set<String> incomingNames) {
    // A processor reads chat_template.json, which saving a tokenizer never writes.
    return (isChatTemplate(name) && incomingNames.stream().anyMatch(SidecarNames::isChatTemplate))
        || (isTokenizer(name)
            && !name.equals("chat_template.json")
            && incomingNames.stream().anyMatch(SidecarNames::isVocabulary));
  }

  /**
   * Returns whether the file at the relative {@code path} replaces an old file of the same name.
   */
  static boolean isModelSpecific(String path) {
    String name = path.substring(getComponent(path).length());
    return isReadByLoaders(name)
        || isTokenizerResource(name)
        || MODEL_SPECIFIC.matcher(name).matches();
  }

  /**
   * Returns the prefix of the relative {@code path} that names the directory given to a loader,
   * such as {@code tokenizer/} in a pipeline. It is empty for the model's own directory.
   */
  static String getComponent(String path) {
    return path.substring(0, path.lastIndexOf('/') + 1)
        .replaceFirst("(?<=^|/)" + TEMPLATE_DIRECTORY + "/$", "");
  }
}
