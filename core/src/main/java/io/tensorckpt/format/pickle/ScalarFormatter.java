package io.tensorckpt.format.pickle;

import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** Formats scalar pickle values for tensor names and metadata entries. */
final class ScalarFormatter {
  private static final int MAX_KEY_ITEMS = 16;

  private ScalarFormatter() {}

  /** Returns the type of the metadata entry, or null if {@code value} is not a scalar. */
  static @Nullable String getTypeName(Object value) {
    if (value instanceof PickleString text) {
      return text.isBinary() ? "bytes" : "string";
    } else if (value instanceof Number) {
      return value instanceof Double ? "float" : "int";
    } else if (value instanceof Boolean) {
      return "bool";
    } else if (value instanceof Global) {
      return "name";
    }
    return value instanceof PickleNode.None ? "none" : null;
  }

  static String formatValue(Object value) throws IOException {
    if (value instanceof PickleString text) {
      return text.isBinary() ? text.storedLength() + " bytes" : text.readValue();
    }
    return value instanceof PickleNode.None ? "None" : value.toString();
  }

  /**
   * Formats a dict key as a name component. A key that is not made of scalars becomes {@code
   * position}.
   */
  static String formatKey(Object key, int position) throws IOException {
    if (!(key instanceof PickleNode node)) {
      return getTypeName(key) == null ? Integer.toString(position) : formatScalarKey(key);
    }
    if (node.getCalleeName().equals("_codecs.encode")) {
      return PickleValues.asByteString(node).readValue();
    }
    // A tuple, or an enum member, which is its class called with its value.
    List<String> parts = new ArrayList<>();
    for (Object item : node.arguments) {
      if (getTypeName(item) == null || parts.size() == MAX_KEY_ITEMS) {
        return Integer.toString(position);
      }
      parts.add(formatScalarKey(item));
    }
    return parts.isEmpty() ? Integer.toString(position) : String.join(".", parts);
  }

  private static String formatScalarKey(Object key) throws IOException {
    if (key instanceof Boolean flag) {
      return flag ? "True" : "False";
    }
    return key instanceof PickleString text ? text.readValue() : formatValue(key);
  }
}
