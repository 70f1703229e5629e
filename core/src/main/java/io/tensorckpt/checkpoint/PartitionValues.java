package io.tensorckpt.checkpoint;

import io.tensorckpt.io.PathUtils;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;

/** Parses directories such as {@code team=a}, as Hive and Spark write them. */
public final class PartitionValues {
  private static final String NULL_VALUE = "__HIVE_DEFAULT_PARTITION__";
  private static final Pattern ESCAPE = Pattern.compile("%([0-7]\\p{XDigit})");

  private PartitionValues() {}

  /**
   * Returns the value in the innermost directory of {@code path} that is named after {@code
   * column}, or null if there is none.
   */
  public static @Nullable String findValue(String path, String column) {
    String name = PathUtils.getFileName(path);
    // Lightning names its files like partitions: epoch=3-step=100.ckpt.
    String directory = FormatReaders.isModelFileName(name) ? PathUtils.getParent(path) : path;
    int start = directory.lastIndexOf("/" + column + "=");
    if (start < 0) {
      return null;
    }
    int end = directory.indexOf('/', start + 1);
    String value =
        directory.substring(start + column.length() + 2, end < 0 ? directory.length() : end);
    if (path.contains("*") || name.contains("{")) {
      // The path of a set of shards is a glob, whose directory is escaped.
      value = value.replaceAll("\\\\(.)", "$1");
    }
    return value.equals(NULL_VALUE)
        ? null
        : ESCAPE
            .matcher(value)
            .replaceAll(match ->
                Matcher.quoteReplacement(Character.toString(Integer.parseInt(match.group(1), 16))));
  }
}
