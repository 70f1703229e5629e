package io.tensorckpt.view;

import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/** A row that is stored as an array. */
public record RowValues(Map<String, Integer> indicesByColumn, @Nullable Object[] values)
    implements ViewRow {
  public static Map<String, Integer> indexColumns(List<String> columns) {
    Map<String, Integer> indices = new HashMap<>();
    columns.forEach(column -> indices.put(column, indices.size()));
    return indices;
  }

  /** Returns a numeric array as a list, and any other value unchanged. */
  public static @Nullable Object boxArray(@Nullable Object value) {
    if (value instanceof long[] longs) {
      return Arrays.stream(longs).boxed().toList();
    }
    return value instanceof double[] doubles ? Arrays.stream(doubles).boxed().toList() : value;
  }

  @Override
  public @Nullable Object get(String column) {
    Integer index = indicesByColumn.get(column);
    return index == null ? null : boxArray(values[index]);
  }
}
