package io.tensorckpt.view;

import java.io.Serializable;
import java.util.List;

/** The columns, filters and limit that a caller pushes down to a view. */
public record Query(List<String> columns, List<RowFilter> filters, int limit)
    implements Serializable {
  public static Query ofColumns(List<String> columns) {
    return new Query(columns, List.of(), Integer.MAX_VALUE);
  }

  @Override
  public String toString() {
    return "columns="
        + columns
        + (filters.isEmpty() ? "" : ", filters=" + filters)
        + (limit == Integer.MAX_VALUE ? "" : ", limit=" + limit);
  }
}
