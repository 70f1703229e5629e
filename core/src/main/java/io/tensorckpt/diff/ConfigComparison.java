package io.tensorckpt.diff;

import io.tensorckpt.checkpoint.Embeddings;
import io.tensorckpt.format.ConfigFiles;
import io.tensorckpt.util.Formatting;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Objects;
import java.util.Set;
import java.util.TreeSet;
import java.util.function.Predicate;
import java.util.regex.Pattern;
import java.util.stream.Stream;

/**
 * How the settings that affect a model's output differ between two checkpoints.
 *
 * @param differences one clause for each, such as "rope_theta is 500000, not 10000"
 * @param unchecked what could not be compared, each as a noun phrase
 */
public record ConfigComparison(List<String> differences, List<String> unchecked)
    implements Serializable {
  public static final ConfigComparison EQUAL = new ConfigComparison(List.of(), List.of());
  public static final ConfigComparison UNCHECKED =
      new ConfigComparison(List.of(), List.of("the configs"));

  private static final int MAX_LISTED_KEYS = 3;
  private static final String VOCABULARY_SIZE = "vocab_size";

  /** Quantization settings that apply at run time, so decoded weights do not show them. */
  private static final Pattern RUNTIME_QUANTIZATION_KEY =
      Pattern.compile("\\.(input_activations|output_activations|kv_cache_scheme)\\.");

  /** GGUF stores its settings as float32. */
  private static final double RELATIVE_TOLERANCE = 1e-6;

  private static final int MAX_TEXT_LENGTH = 80;

  /**
   * Compares the settings of two checkpoints.
   *
   * @param matches the checkpoints' tensors, which make some settings redundant
   */
  public static ConfigComparison compare(
      ModelSettings loaded, ModelSettings base, List<Match> matches, ConfigFiles configs) {
    return PipelineComparison.extend(
        compareNetworks(loaded, base, matches, configs)
            .checkTokenRows(loaded, base, configs)
            .checkTokenRows(base, loaded, configs),
        loaded.directory(),
        base.directory(),
        configs);
  }

  /**
   * Adds a difference if {@code source} is a Megatron checkpoint whose {@code vocab_size} cuts rows
   * that the tokenizer of {@code converted} uses. A converter that cut them too has lost them.
   */
  private ConfigComparison checkTokenRows(
      ModelSettings source, ModelSettings converted, ConfigFiles configs) {
    String rowCount = source.megatronValues().getOrDefault(VOCABULARY_SIZE, "");
    if (!rowCount.matches("\\d{1,9}")
        || !converted.megatronValues().isEmpty()
        || configs.isIgnored(VOCABULARY_SIZE)) {
      return this;
    }
    int tokenCount = TokenizerFiles.of(converted.directory(), configs).countTokens();
    if (tokenCount <= Integer.parseInt(rowCount)) {
      return this;
    }
    String difference =
        "the tokenizer has " + tokenCount + " tokens, but Megatron's vocab_size is " + rowCount;
    return new ConfigComparison(
        Stream.concat(differences.stream(), Stream.of(difference)).toList(), unchecked);
  }

  private static ConfigComparison compareNetworks(
      ModelSettings loaded, ModelSettings base, List<Match> matches, ConfigFiles configs) {
    if (!loaded.megatronValues().isEmpty() && !base.megatronValues().isEmpty()) {
      return compareValues(
          loaded.selectMegatronValues(base),
          base.selectMegatronValues(loaded),
          createKeyFilter(matches, configs));
    } else if (loaded.isPresent() && base.isPresent()) {
      return compareValues(loaded, base, createKeyFilter(matches, configs));
    } else if (loaded.error() != null || base.error() != null) {
      String error = Objects.requireNonNullElse(loaded.error(), Objects.toString(base.error()));
      return loaded.isPresent() || base.isPresent()
          ? new ConfigComparison(List.of("one config is unreadable (" + error + ")"), List.of())
          : new ConfigComparison(List.of(), List.of("an unreadable config (" + error + ")"));
    } else if (loaded.isPresent() || base.isPresent()) {
      return new ConfigComparison(
          List.of(),
          List.of(
              "the config, which " + (base.isPresent() ? "only the base has" : "the base lacks")));
    }
    return EQUAL;
  }

  private static Predicate<String> createKeyFilter(List<Match> matches, ConfigFiles configs) {
    boolean hasUndecoded = matches.stream().anyMatch(Match::hasUndecodedTensor);
    boolean hasResized = matches.stream().anyMatch(Match::hasDifferentShapes);
    boolean comparesTiedTensor = matches.stream().anyMatch(it -> Match.isTiedRule(it.rule()));
    return key -> {
      String lastSegment = key.substring(key.lastIndexOf('.') + 1);
      if (configs.isIgnored(key) || configs.isIgnored(lastSegment)) {
        return false;
      } else if (key.startsWith(ModelSettings.QUANTIZATION_PREFIX)) {
        return hasUndecoded || RUNTIME_QUANTIZATION_KEY.matcher(key).find();
      }
      return !(hasResized && lastSegment.endsWith("vocab_size"))
          && !(comparesTiedTensor && lastSegment.equals(Embeddings.TIE_KEY));
    };
  }

  private static ConfigComparison compareValues(
      ModelSettings loaded, ModelSettings base, Predicate<String> keyFilter) {
    Set<String> keys = new TreeSet<>(loaded.values().keySet());
    keys.addAll(base.values().keySet());
    List<String> differences = new ArrayList<>();
    List<String> omittedKeys = new ArrayList<>();
    for (String key : keys.stream().filter(keyFilter).toList()) {
      String value = loaded.findValue(key);
      String baseValue = base.findValue(key);
      if (value == null || baseValue == null) {
        omittedKeys.add(abbreviate(key));
      } else if (!areEqual(key, value, baseValue)) {
        differences.add(describeDifference(key, value, baseValue));
      }
    }
    return new ConfigComparison(
        List.copyOf(differences),
        omittedKeys.isEmpty()
            ? List.of()
            : List.of(
                Formatting.joinFirst(omittedKeys, ", ", MAX_LISTED_KEYS)
                    + ", which one config omits"));
  }

  static String describeDifference(String key, String value, String baseValue) {
    return abbreviate(key) + " is " + abbreviate(value) + ", not " + abbreviate(baseValue);
  }

  private static boolean areEqual(String key, String value, String baseValue) {
    if (value.equals(baseValue)) {
      return true;
    } else if (key.equals(ModelSettings.LABELS)) {
      // Other labels come with another head. Reordered ones change the meaning of each output.
      return !sortLabels(value).equals(sortLabels(baseValue));
    } else if (key.equals(ModelSettings.MODEL_TYPE)) {
      // A composite model's language model has a type such as gemma3_text.
      return value.replace("_text", "").equals(baseValue.replace("_text", ""));
    }
    try {
      double baseNumber = Double.parseDouble(baseValue);
      return Math.abs(Double.parseDouble(value) - baseNumber)
          <= RELATIVE_TOLERANCE * Math.abs(baseNumber);
    } catch (NumberFormatException notNumeric) {
      return false;
    }
  }

  private static List<String> sortLabels(String labels) {
    return Arrays.stream(labels.split(ModelSettings.LABEL_SEPARATOR, -1)).sorted().toList();
  }

  private static String abbreviate(String text) {
    return Formatting.abbreviateMiddle(text, MAX_TEXT_LENGTH);
  }
}
