package io.tensorckpt.util;

import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;

/** Formats values for display, independently of the locale. */
public final class Formatting {
  private static final List<String> UNITS = List.of("B", "kB", "MB", "GB", "TB", "PB", "EB");

  private static final String BARS = " ▁▂▃▄▅▆▇█";
  private static final int MAX_BARS = 32;

  private Formatting() {}

  /** Replaces control and invisible characters with Unicode escapes. */
  public static String escapeControlCharacters(String text) {
    if (text.codePoints().noneMatch(Formatting::isControlOrInvisible)) {
      return text;
    }
    return text.codePoints()
        .mapToObj(c -> isControlOrInvisible(c) ? format("\\u%04x", c) : Character.toString(c))
        .collect(Collectors.joining());
  }

  private static boolean isControlOrInvisible(int codePoint) {
    int type = Character.getType(codePoint);
    return type == Character.CONTROL
        || type == Character.FORMAT
        || type == Character.SURROGATE
        || type == Character.LINE_SEPARATOR
        || type == Character.PARAGRAPH_SEPARATOR;
  }

  /**
   * Replaces the middle of {@code text} with "..." if it has more than {@code limit} code points.
   */
  public static String abbreviateMiddle(String text, int limit) {
    if (text.codePointCount(0, text.length()) <= limit) {
      return text;
    }
    return text.substring(0, text.offsetByCodePoints(0, limit / 2))
        + "..."
        + text.substring(text.offsetByCodePoints(text.length(), -limit / 2));
  }

  public static String formatCell(@Nullable Object value) {
    if (value instanceof List<?> list) {
      return list.stream()
          .map(item -> item instanceof Double number ? formatNumber(number) : String.valueOf(item))
          .collect(Collectors.joining(", ", "[", "]"));
    } else if (value instanceof Double number) {
      return formatNumber(number);
    } else if (value instanceof Number number) {
      return formatCount(number.longValue());
    }
    return value == null ? "" : value.toString();
  }

  public static String formatCount(long value) {
    StringBuilder digits = new StringBuilder(Long.toString(value));
    for (int index = digits.length() - 3; index > (value < 0 ? 1 : 0); index -= 3) {
      digits.insert(index, ',');
    }
    return digits.toString();
  }

  public static String formatCount(long value, String noun) {
    return formatCount(value) + " " + noun + (value == 1 ? "" : "s");
  }

  /** Joins the first {@code limit} of {@code entries}, and counts the others. */
  public static String joinFirst(List<String> entries, String separator, int limit) {
    int omittedCount = entries.size() - limit;
    return entries.stream().limit(limit).collect(Collectors.joining(separator))
        + (omittedCount > 0 ? " and " + formatCount(omittedCount) + " more" : "");
  }

  public static String formatNumber(double value) {
    return value == 0 ? "0" : format("%.4g", value).replace("Infinity", "Inf");
  }

  public static String formatBytes(long bytes) {
    int unit = bytes < 1000 ? 0 : (int) Math.log10((double) bytes) / 3;
    return unit == 0
        ? bytes + " B"
        : format("%.1f %s", bytes / Math.pow(1000, unit), UNITS.get(unit));
  }

  /** Renders one bar for each count, merging adjacent counts if needed. Only zero is blank. */
  public static String formatSparkline(double[] counts) {
    double[] bars = new double[Math.min(counts.length, MAX_BARS)];
    for (int i = 0; i < counts.length; i++) {
      int bar = (int) ((long) i * bars.length / counts.length);
      bars[bar] = Math.max(bars[bar], counts[i]);
    }
    double highest = Arrays.stream(bars).max().orElse(0);
    return Arrays.stream(bars)
        .mapToInt(bar -> (int) Math.ceil((BARS.length() - 1) * bar / Math.max(1, highest)))
        .mapToObj(height -> BARS.substring(height, height + 1))
        .collect(Collectors.joining());
  }

  /** Formats {@code part / total} as a percentage, rounded down so that 100% is exact. */
  public static String formatPercentage(long part, long total) {
    return part == total
        ? "100%"
        : format("%.1f%%", Math.min(999, Math.floor(1000.0 * part / total)) / 10);
  }

  @SuppressWarnings("AnnotateFormatMethod")
  public static String format(String pattern, Object... arguments) {
    return String.format(Locale.ROOT, pattern, arguments);
  }

  /** Replaces shapes with a placeholder, so that messages that differ only in shape are equal. */
  public static String maskShapes(String reason) {
    return reason.replaceAll("\\[[^]]*]", "[...]");
  }
}
