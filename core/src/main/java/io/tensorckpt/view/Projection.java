package io.tensorckpt.view;

import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/** Converts records to rows that have some of a view's columns. */
public final class Projection<T> {
  private final List<ViewColumn<T>> columns;
  private final List<String> names;
  private final Map<String, Integer> indicesByName;

  public Projection(List<ViewColumn<T>> columns) {
    this.columns = columns;
    names = columns.stream().map(ViewColumn::name).toList();
    indicesByName = RowValues.indexColumns(names);
  }

  public List<ViewColumn<T>> getColumns() {
    return columns;
  }

  public List<String> getNames() {
    return names;
  }

  public RowValues toRow(T record) {
    @Nullable Object[] values = new Object[columns.size()];
    for (int i = 0; i < values.length; i++) {
      values[i] = columns.get(i).getValue(record);
    }
    return new RowValues(indicesByName, values);
  }
}
