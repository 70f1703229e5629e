package io.tensorckpt.format.index;

import io.tensorckpt.io.StoredFile;
import io.tensorckpt.util.Formatting;
import java.util.Objects;
import java.util.Optional;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * A path such as {@code model-00001-of-00004.safetensors}, split at the shard number.
 *
 * @param suffix the glob-escaped text after the number; a write attempt in it is a wildcard
 */
public record ShardName(String prefix, int number, int count, String suffix) {
  private static final Pattern PATTERN =
      Pattern.compile("(?s)(.*-)(\\d{5})(-of-(\\d{5,6}))(?:(-job[0-9a-f]{12}-)\\d+)?(\\.[^/]+)?");

  public static Optional<ShardName> of(StoredFile file) {
    Matcher name = PATTERN.matcher(file.path());
    if (!name.matches()) {
      return Optional.empty();
    }
    int number = Integer.parseInt(name.group(2));
    int count = Integer.parseInt(name.group(4));
    String after =
        name.group(3)
            + (name.group(5) == null ? "" : name.group(5) + "*")
            + escapeGlob(Objects.requireNonNullElse(name.group(6), ""));
    return count > 1 && number <= count
        ? Optional.of(new ShardName(name.group(1), number, count, after))
        : Optional.empty();
  }

  /** Returns the glob that matches all shards of the set. */
  public String toGlob() {
    return escapeGlob(prefix) + "?????" + suffix;
  }

  public String getShardPath(int otherNumber) {
    return Formatting.format("%s%05d%s", prefix, otherNumber, suffix);
  }

  public static String escapeGlob(String literal) {
    return literal.replaceAll("[*?\\[\\]{}\\\\]", "\\\\$0");
  }
}
