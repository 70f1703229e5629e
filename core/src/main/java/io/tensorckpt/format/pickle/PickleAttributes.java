package io.tensorckpt.format.pickle;

import io.tensorckpt.util.Formatting;
import java.io.IOException;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.StringJoiner;
import java.util.function.Predicate;

/** Formats the attributes of a pickled object, such as an {@code argparse.Namespace}, as text. */
public final class PickleAttributes {
  private static final int MAX_TEXT_LENGTH = 4096;

  private PickleAttributes() {}

  /**
   * Returns the attributes whose names pass {@code filter}, except those that are None. A sequence
   * is formatted as {@code [a, b]}, and any other object as its class name.
   */
  public static Map<String, String> format(PickleNode object, Predicate<String> filter)
      throws IOException {
    Map<String, String> values = new LinkedHashMap<>();
    PickleNode attributes = object.state instanceof PickleNode state ? state : object;
    for (int i = 0; i < attributes.entryCount(); i++) {
      String name = ScalarFormatter.formatKey(attributes.key(i), i);
      if (!(attributes.value(i) instanceof PickleNode.None)
          && !values.containsKey(name)
          && filter.test(name)) {
        values.put(name, formatValue(attributes.value(i)));
      }
    }
    return values;
  }

  private static String formatValue(Object value) throws IOException {
    if (!(value instanceof PickleNode node)
        || node.kind == PickleNode.Kind.CALL
        || node.kind == PickleNode.Kind.DICT) {
      return formatItem(value);
    }
    StringJoiner items = new StringJoiner(", ", "[", "]");
    for (int i = 0; i < node.items().size() && items.length() < MAX_TEXT_LENGTH; i++) {
      items.add(formatItem(node.items().get(i)));
    }
    return items.toString();
  }

  private static String formatItem(Object value) throws IOException {
    if (value instanceof PickleNode node && node.kind == PickleNode.Kind.CALL) {
      return node.getCalleeName();
    }
    return ScalarFormatter.getTypeName(value) == null
        ? "(object)"
        : Formatting.abbreviateMiddle(ScalarFormatter.formatValue(value), MAX_TEXT_LENGTH);
  }
}
