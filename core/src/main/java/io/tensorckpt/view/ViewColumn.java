package io.tensorckpt.view;

import io.tensorckpt.tensor.Shape;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;

/** One column of a view over records of type {@code T}. */
public record ViewColumn<T>(
    String name, ColumnType type, Availability availability, Function<T, @Nullable Object> getter) {
  /** When a column's value becomes known. */
  public enum Availability {
    /** During planning, so a filter on it prunes what is read. */
    PLANNING,
    /** In a task, without reading values. */
    EXECUTION,
    /** After reading the tensor's values. */
    VALUES
  }

  /** Returns the value, as the class that {@link #type} names. */
  public @Nullable Object getValue(T record) {
    Object value = getter.apply(record);
    if (value != null && type == ColumnType.TEXT) {
      return value.toString();
    }
    return value instanceof Shape shape ? shape.dims() : value;
  }
}
