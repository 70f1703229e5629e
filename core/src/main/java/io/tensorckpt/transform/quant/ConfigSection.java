package io.tensorckpt.transform.quant;

import io.tensorckpt.format.ConfigFiles;
import io.tensorckpt.format.JsonValue;
import io.tensorckpt.tensor.InvalidDataException;
import java.util.List;
import java.util.Locale;
import java.util.Set;
import java.util.stream.Stream;

/**
 * A JSON object of a quantization config, with validation that names it in errors.
 *
 * @param description the object's location, such as {@code the quantization config's dynamic}
 */
record ConfigSection(JsonValue json, String description, ConfigFiles configs) {
  JsonValue get(String key) {
    return json.get(key);
  }

  ConfigSection getObject(String key) {
    return new ConfigSection(
        json.get(key), String.format(Locale.ROOT, "%s > %.100s", description, key), configs);
  }

  /** Returns the values of the object under {@code key}, in file order. */
  List<ConfigSection> listEntries(String key) {
    ConfigSection parent = getObject(key);
    return parent.json.fields().keySet().stream().map(parent::getObject).toList();
  }

  /** Returns the first of {@code synonyms} that is present, or the first if none is. */
  String findKey(String... synonyms) {
    return Stream.of(synonyms).filter(key -> !get(key).isMissing()).findFirst().orElse(synonyms[0]);
  }

  void requireKnownKeys(Set<String> knownKeys) {
    configs.requireKnownKeys(json, knownKeys, description);
  }

  /**
   * Returns the value of {@code key} in lower case, or the first supported value if it is absent.
   *
   * @throws InvalidDataException if the value is not one of {@code supportedValues}
   */
  String requireOneOf(String key, String... supportedValues) {
    String value =
        get(key).isMissing() ? supportedValues[0] : get(key).text().toLowerCase(Locale.ROOT);
    if (!List.of(supportedValues).contains(value)) {
      throw InvalidDataException.unsupported(
          "%s '%.40s' in %s is unsupported; expected %s",
          key, value, description, String.join(" or ", supportedValues));
    }
    return value;
  }
}
