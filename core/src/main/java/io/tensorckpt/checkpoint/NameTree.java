package io.tensorckpt.checkpoint;

import io.tensorckpt.tensor.InvalidDataException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.StringJoiner;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;

/** Dotted names as a tree. A node may have both a value and children. */
public final class NameTree<T> {
  /** The key for the value of a node that also has children. No other key contains a dot. */
  public static final String OWN_VALUE = ".";

  private static final int MAX_DEPTH = 1024;

  /** Integer keys much larger than their count are IDs, not list indices. */
  private static final int MAX_GAPS = 1024;

  private static final Pattern INDEX = Pattern.compile("0|[1-9][0-9]{0,17}");

  private @Nullable T value;
  private Map<String, NameTree<T>> children = Map.of();
  private long @Nullable [] sortedIndices;

  /**
   * Converts to nested maps and lists. A node whose keys are all indices becomes a list, with nulls
   * in its gaps; any other node becomes a map with string keys.
   */
  public static <T> Object unflatten(Map<String, T> valuesByName) {
    NameTree<T> root = new NameTree<>();
    valuesByName.forEach(root::put);
    return root.toNestedCollections();
  }

  public void put(String name, T item) {
    NameTree<T> node = this;
    for (String key : splitName(name)) {
      if (node.children.isEmpty()) {
        node.children = new LinkedHashMap<>(4);
      }
      node.sortedIndices = null;
      node = node.children.computeIfAbsent(key, absent -> new NameTree<>());
    }
    node.value = item;
  }

  public @Nullable T value() {
    return value;
  }

  public Map<String, NameTree<T>> children() {
    return Collections.unmodifiableMap(children);
  }

  public boolean isList() {
    long[] keys = sortedIndices();
    return value == null
        && keys.length > 0
        && keys.length == children.size()
        && keys[keys.length - 1] < 2L * keys.length + MAX_GAPS;
  }

  /** Returns {@code name}, which must be in this tree, with the gaps in its list indices closed. */
  public String renumber(String name) {
    StringJoiner result = new StringJoiner(".");
    NameTree<T> node = this;
    for (String key : splitName(name)) {
      result.add(
          isIndex(key)
              ? Integer.toString(Arrays.binarySearch(node.sortedIndices(), Long.parseLong(key)))
              : key);
      node = Objects.requireNonNull(node.children.get(key));
    }
    return result.toString();
  }

  private Object toNestedCollections() {
    if (value != null && children.isEmpty()) {
      return value;
    }
    if (isList()) {
      int size = (int) sortedIndices()[children.size() - 1] + 1;
      List<@Nullable Object> list = new ArrayList<>(Collections.nCopies(size, null));
      children.forEach(
          (key, child) -> list.set(Integer.parseInt(key), child.toNestedCollections()));
      return list;
    }
    Map<String, Object> map = new LinkedHashMap<>();
    if (value != null) {
      map.put(OWN_VALUE, value);
    }
    children.forEach((key, child) -> map.put(key, child.toNestedCollections()));
    return map;
  }

  private long[] sortedIndices() {
    if (sortedIndices == null) {
      sortedIndices =
          children.keySet().stream()
              .filter(NameTree::isIndex)
              .mapToLong(Long::parseLong)
              .sorted()
              .toArray();
    }
    return sortedIndices;
  }

  private static boolean isIndex(String key) {
    return INDEX.matcher(key).matches();
  }

  private static String[] splitName(String name) {
    String[] keys = name.split("\\.", -1);
    if (keys.length > MAX_DEPTH) {
      throw InvalidDataException.limitExceeded(
          "the name '%.60s...' has too many levels of nesting: the limit is %d", name, MAX_DEPTH);
    }
    return keys;
  }
}
