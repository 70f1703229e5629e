package io.tensorckpt.format;

import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.tensor.InvalidDataException;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/** The JSON configs that one query reads. Each file is parsed once. Thread-safe. */
public final class ConfigFiles {
  public static final String MODEL_CONFIG = "config.json";

  private final FileAccess access;
  private final Set<String> ignoredKeys;
  private final Map<String, JsonValue> configsByPath = new ConcurrentHashMap<>();
  private final Map<ParsedKey, Object> parsedValues = new ConcurrentHashMap<>();

  private record ParsedKey(String path, Class<?> type) {}

  /**
   * @param ignoredKeys the value of the option {@code ignoreConfigKeys}
   */
  public ConfigFiles(FileAccess access, Set<String> ignoredKeys) {
    this.access = access;
    this.ignoredKeys = ignoredKeys;
  }

  public FileAccess access() {
    return access;
  }

  /** Returns the parsed file, or {@link JsonValue#MISSING} if it does not exist. */
  public JsonValue readFile(String directory, String fileName) {
    return configsByPath.computeIfAbsent(
        PathUtils.resolve(directory, fileName), path -> JsonValue.load(path, access));
  }

  /**
   * Returns the value of {@code type} for {@code path}, and calls {@code parser} only on first use.
   *
   * @param parser may call {@link #readFile}, but not this method
   */
  public <T> T getOrParse(String path, Class<T> type, Supplier<T> parser) {
    return type.cast(parsedValues.computeIfAbsent(new ParsedKey(path, type), key -> parser.get()));
  }

  /** Returns the value that {@link #getOrParse} has stored, or null. */
  public <T> @Nullable T findParsed(String path, Class<T> type) {
    return type.cast(parsedValues.get(new ParsedKey(path, type)));
  }

  /** Returns whether the option {@code ignoreConfigKeys} lists {@code key}. */
  public boolean isIgnored(String key) {
    return ignoredKeys.contains(key);
  }

  /**
   * Checks that every key that is set in {@code settings} is known or ignored.
   *
   * @param description what {@code settings} is, for the error message
   * @throws InvalidDataException naming the unknown keys
   */
  public void requireKnownKeys(JsonValue settings, Set<String> knownKeys, String description) {
    List<String> unknownKeys =
        settings.fields().keySet().stream()
            .filter(key -> settings.get(key).isSet() && !knownKeys.contains(key) && !isIgnored(key))
            .toList();
    if (!unknownKeys.isEmpty()) {
      throw InvalidDataException.unsupported(
          "%1$s sets unknown keys: %2$.200s. If they do not affect the weights, set ignoreConfigKeys=%2$.200s",
          description, String.join(",", unknownKeys));
    }
  }
}
