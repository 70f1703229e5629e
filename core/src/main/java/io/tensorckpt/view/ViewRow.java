package io.tensorckpt.view;

import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import org.jspecify.annotations.Nullable;

/**
 * A row of a view, by column name and without Spark's types. It is for input and output; the layers
 * in between use typed records.
 */
public interface ViewRow {
  /**
   * Returns a String, Number, Boolean or Instant, or a List or Map of those; null if the cell is
   * null or the column is absent.
   */
  @Nullable Object get(String column);

  default boolean has(String column) {
    return get(column) != null;
  }

  /** Returns the value of {@code column} as a string, or "" if it is null. */
  default String getString(String column) {
    return Objects.toString(get(column), "");
  }

  /** Returns the value of {@code column} as a string, or null if it is null. */
  default @Nullable String findString(String column) {
    return has(column) ? getString(column) : null;
  }

  /** Returns the value of {@code column}, or 0 if it is null. */
  default long getLong(String column) {
    return get(column) instanceof Number number ? number.longValue() : 0;
  }

  default @Nullable Long findLong(String column) {
    return has(column) ? getLong(column) : null;
  }

  /** Returns the value of {@code column}, or NaN if it is null. */
  default double getDouble(String column) {
    return get(column) instanceof Number number ? number.doubleValue() : Double.NaN;
  }

  default @Nullable Double findDouble(String column) {
    return has(column) ? getDouble(column) : null;
  }

  /** Returns the value of {@code column}, or an empty list if it is null. */
  default List<?> getList(String column) {
    return get(column) instanceof List<?> list ? list : List.of();
  }

  /** Returns the map in {@code column} without its null values, or null if it is null. */
  default @Nullable Map<String, Double> findDoubleMap(String column) {
    if (!(get(column) instanceof Map<?, ?> entries)) {
      return null;
    }
    Map<String, Double> numbers = new LinkedHashMap<>();
    entries.forEach((key, value) -> {
      if (value instanceof Number number) {
        numbers.put(key.toString(), number.doubleValue());
      }
    });
    return numbers;
  }

  /** Returns the array in {@code column}, with NaN for null items, or null if it is null. */
  default double @Nullable [] findDoubles(String column) {
    return has(column)
        ? getList(column).stream()
            .mapToDouble(item -> item instanceof Number number ? number.doubleValue() : Double.NaN)
            .toArray()
        : null;
  }
}
