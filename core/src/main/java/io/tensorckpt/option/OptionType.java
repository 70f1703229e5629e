package io.tensorckpt.option;

import java.time.DateTimeException;
import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import java.util.function.Function;
import java.util.function.Predicate;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Collectors;

/**
 * How the text of an option becomes a value.
 *
 * @param label the placeholder for the value in the command's help; empty for a boolean flag
 * @param expected the valid values, for error messages
 * @param isRepeatable whether the text is a list with one item per line
 * @param parser throws {@link IllegalArgumentException} for invalid text
 */
public record OptionType<T>(
    String label, String expected, boolean isRepeatable, Function<String, T> parser) {
  private static final Pattern SIZE = Pattern.compile("(?i)\\s*(\\d+)(?:([kmgtp])b?|b)?\\s*");

  static final OptionType<Boolean> FLAG = ofChoices("", List.of(true, false));
  static final OptionType<Pattern> REGEX = of("REGEX", "a regex", Pattern::compile);

  static <T> OptionType<T> of(String label, String expected, Function<String, T> parser) {
    return new OptionType<>(label, expected, false, parser);
  }

  static OptionType<String> ofText(String label) {
    return of(label, "text", Function.identity());
  }

  /** Matches the choices by {@code toString}, ignoring case. */
  public static <T> OptionType<T> ofChoices(String label, List<T> choices) {
    return of(
        label,
        describeChoices(choices),
        text ->
            choices.stream()
                .filter(choice -> choice.toString().equalsIgnoreCase(text.strip()))
                .findFirst()
                .orElseThrow(IllegalArgumentException::new));
  }

  static OptionType<Integer> ofInteger(String label, int min, int max) {
    return of(
        label,
        describeRange(min, max),
        text -> (int) checkRange(Long.parseLong(text.strip()), min, max));
  }

  static OptionType<Long> ofLong(String label, long min, long max) {
    return of(
        label, describeRange(min, max), text -> checkRange(Long.parseLong(text.strip()), min, max));
  }

  static OptionType<Long> ofSize(long min, long max) {
    return of(
        "SIZE",
        "a size such as 64m, from " + min + " to " + max + " bytes",
        text -> checkRange(parseSize(text), min, max));
  }

  /**
   * Comma-separated finite numbers. Brackets are allowed, because Python prints a list with them.
   */
  static OptionType<double[]> ofNumbers(
      String label, String expected, Predicate<double[]> isValid) {
    return of(
        label,
        expected,
        text -> {
          double[] numbers =
              Arrays.stream(text.replaceAll("^\\s*[\\[(]|[\\])]\\s*$", "").split(",", -1))
                  .mapToDouble(Double::parseDouble)
                  .toArray();
          checkArgument(Arrays.stream(numbers).allMatch(Double::isFinite) && isValid.test(numbers));
          return numbers;
        });
  }

  static OptionType<Double> ofTolerance(String label) {
    return of(
        label,
        "a finite number that is not negative",
        text -> {
          double tolerance = Double.parseDouble(text);
          checkArgument(tolerance >= 0 && Double.isFinite(tolerance));
          return tolerance;
        });
  }

  OptionType<T> asRepeatable() {
    return new OptionType<>(label, expected, true, parser);
  }

  /**
   * Parses {@code text}.
   *
   * @throws IllegalArgumentException naming {@code key}, the text and the valid values
   */
  public T parse(String key, String text) {
    try {
      return parser.apply(text);
    } catch (IllegalArgumentException | ArithmeticException | DateTimeException e) {
      String reason =
          e instanceof NumberFormatException || e.getMessage() == null
              ? ""
              : " (" + e.getMessage() + ")";
      throw new IllegalArgumentException(
          "option " + key + " cannot be '" + text + "'" + reason + "; it takes " + expected);
    }
  }

  /** Parses a size as Spark does: each unit is 1,024 times the previous one. */
  public static long parseSize(String text) {
    Matcher size = SIZE.matcher(text);
    checkArgument(size.matches());
    int exponent =
        size.group(2) == null ? 0 : "kmgtp".indexOf(size.group(2).toLowerCase(Locale.ROOT)) + 1;
    return Math.multiplyExact(Long.parseLong(size.group(1)), 1L << (10 * exponent));
  }

  static String describeChoices(List<?> choices) {
    return choices.stream().map(Object::toString).collect(Collectors.joining(", ", "one of ", ""));
  }

  static void checkArgument(boolean condition) {
    if (!condition) {
      throw new IllegalArgumentException();
    }
  }

  private static String describeRange(long min, long max) {
    return "a whole number from " + min + " to " + max;
  }

  private static long checkRange(long value, long min, long max) {
    checkArgument(value >= min && value <= max);
    return value;
  }
}
