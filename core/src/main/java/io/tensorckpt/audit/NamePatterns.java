package io.tensorckpt.audit;

import io.tensorckpt.checkpoint.NaturalOrder;
import io.tensorckpt.util.Formatting;
import java.util.Collection;
import java.util.List;
import java.util.regex.Pattern;

/** Splits tensor names into a pattern and indices, and lists names in messages. */
public final class NamePatterns {
  /** A whole segment of digits, or the digits after a word such as {@code layer_}. */
  private static final Pattern INDEX =
      Pattern.compile(
          "(?=\\d)(?<=^|[./]|(?:layer|block|expert)s?_?|(?:^|[./])h_?)\\d{1,9}(?=[./_]|$)");

  private static final int MAX_LISTED_NAMES = 6;
  private static final int MAX_NAME_LENGTH = 120;

  private NamePatterns() {}

  /** Replaces each layer or expert index in {@code name} with an asterisk. */
  public static String toPattern(String name) {
    return INDEX.matcher(name).replaceAll("*");
  }

  static int[] parseIndices(String name) {
    return INDEX.matcher(name).results().mapToInt(it -> Integer.parseInt(it.group())).toArray();
  }

  static boolean hasIndex(String name) {
    return INDEX.matcher(name).find();
  }

  /** Returns the first segment of {@code name}. */
  static String getRoot(String name) {
    int dotIndex = name.indexOf('.');
    return dotIndex < 0 ? name : name.substring(0, dotIndex);
  }

  /** Lists the first few of {@code names}, as patterns if there are too many to list. */
  static String formatNames(Collection<String> names) {
    List<String> entries =
        names.stream()
            .map(name -> names.size() > MAX_LISTED_NAMES ? toPattern(name) : name)
            .distinct()
            .sorted(NaturalOrder::compare)
            .map(name -> Formatting.abbreviateMiddle(name, MAX_NAME_LENGTH))
            .toList();
    return joinFirst(entries, ", ");
  }

  /** Joins the first few of {@code entries}, and counts the others. */
  static String joinFirst(List<String> entries, String separator) {
    return Formatting.joinFirst(entries, separator, MAX_LISTED_NAMES);
  }

  /** Returns a phrase such as "2 tensors zeroed (a, b)". */
  static String describeTensors(Collection<String> names, String predicate) {
    return Formatting.formatCount(names.size(), "tensor")
        + " "
        + predicate
        + " ("
        + formatNames(names)
        + ")";
  }
}
