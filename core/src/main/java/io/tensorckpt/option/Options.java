package io.tensorckpt.option;

import io.tensorckpt.write.WriteOptions;
import java.io.Serializable;
import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.TreeMap;
import java.util.function.Predicate;
import org.apache.commons.text.similarity.LevenshteinDistance;

/**
 * Typed access to a user's options. It retains only the values of known keys, and so no credential.
 */
public final class Options implements Serializable {
  private static final long serialVersionUID = 1;
  private static final Map<String, Option<?>> OPTIONS_BY_KEY = indexOptions();

  private final Map<String, String> textByKey = new TreeMap<>(String.CASE_INSENSITIVE_ORDER);
  private final List<String> givenKeys;
  private final String inputPrefix;

  public Options(Map<String, String> given) {
    this(given, "");
  }

  private Options(Map<String, String> given, String inputPrefix) {
    textByKey.putAll(given);
    // Spark passes a null value for an option that is set to null, which means absent.
    textByKey.values().removeIf(Objects::isNull);
    givenKeys = List.copyOf(textByKey.keySet());
    textByKey.keySet().removeIf(key -> !OPTIONS_BY_KEY.containsKey(key));
    this.inputPrefix = inputPrefix;
  }

  private static Map<String, Option<?>> indexOptions() {
    Map<String, Option<?>> options = new TreeMap<>(String.CASE_INSENSITIVE_ORDER);
    for (Option<?> option : Option.getAll()) {
      options.put(option.key(), option);
      if (option.scope() == Option.Scope.INPUT) {
        options.put(Option.BASE_PREFIX + option.key(), option);
      }
    }
    return options;
  }

  /** Returns these options, with the input options read under the prefix {@code base.}. */
  Options forBase() {
    return new Options(textByKey, Option.BASE_PREFIX);
  }

  /** Returns a copy in which {@code options} are unset. */
  Options without(Option<?>... options) {
    Options copy = new Options(textByKey, inputPrefix);
    Arrays.stream(options).map(Option::key).forEach(copy.textByKey::remove);
    return copy;
  }

  /** A task needs none of a table's thousands of paths. */
  private Object writeReplace() {
    Map<String, String> retained = new TreeMap<>(textByKey);
    retained
        .keySet()
        .removeIf(key ->
            key.equalsIgnoreCase(Option.PATHS.key())
                || key.equalsIgnoreCase(Option.PAIR_BASES.key()));
    return new Options(retained, inputPrefix);
  }

  /** Returns the value that the user set, without applying the default. */
  public <T> Optional<T> find(Option<T> option) {
    String key = (option.scope() == Option.Scope.INPUT ? inputPrefix : "") + option.key();
    String text = textByKey.get(key);
    return text == null ? Optional.empty() : Optional.of(option.type().parse(key, text));
  }

  /** Returns the value that the user set, or else the default, which {@code option} must have. */
  public <T> T get(Option<T> option) {
    return find(option)
        .orElseGet(() ->
            option
                .type()
                .parse(option.key(), Objects.requireNonNull(option.defaultText(), option.key())));
  }

  /**
   * Checks the value of each applicable option, and rejects likely typos. Other unknown keys may be
   * Hadoop's or Spark's.
   */
  void validate(Predicate<Option<?>> isApplicable) {
    for (String key : givenKeys) {
      Option<?> option = OPTIONS_BY_KEY.get(key);
      if (option != null && isApplicable.test(option)) {
        option.type().parse(key, Objects.requireNonNull(textByKey.get(key)));
        continue;
      }
      Optional<String> suggestion =
          OPTIONS_BY_KEY.entrySet().stream()
              .filter(
                  known -> isApplicable.test(known.getValue()) && isSimilar(key, known.getKey()))
              .map(Map.Entry::getKey)
              .findFirst();
      if (suggestion.isPresent() || key.toLowerCase(Locale.ROOT).startsWith(Option.BASE_PREFIX)) {
        throw new IllegalArgumentException(
            "unknown option "
                + key
                + suggestion.map(it -> "; did you mean " + it + "?").orElse(""));
      }
    }
  }

  /** Validates these as the options of a write. */
  public WriteOptions toWriteOptions() {
    for (Option<?> option : Option.getAll()) {
      if (option.scope() == Option.Scope.INPUT && textByKey.containsKey(option.key())) {
        throw new IllegalArgumentException(
            option.key() + " is an option of the read, not of the write");
      }
    }
    if (givenKeys.stream().anyMatch("maxShardSize"::equalsIgnoreCase)) {
      throw new IllegalArgumentException(
          "unknown option maxShardSize; did you mean maxShardBytes?");
    }
    validate(option ->
        option.scope() == Option.Scope.WRITE
            || option.equals(Option.PATH)
            || option.equals(Option.OVERFLOW));
    return new WriteOptions(
        find(Option.PATH)
            .filter(path -> !path.isEmpty())
            .orElseThrow(() -> new IllegalArgumentException("tensorckpt needs a path to save")),
        get(Option.FORMAT),
        get(Option.MAX_SHARD_BYTES),
        find(Option.FILE_NAME).orElse(null),
        find(Option.COPY_FROM).orElse(null),
        get(Option.COPY_LINKS));
  }

  private static boolean isSimilar(String key, String knownKey) {
    return new LevenshteinDistance(2)
            .apply(key.toLowerCase(Locale.ROOT).replace("_", ""), knownKey.toLowerCase(Locale.ROOT))
        >= 0;
  }
}
