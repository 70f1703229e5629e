package io.tensorckpt.view;

/** The types of columns, and the Java values that they hold. */
public enum ColumnType {
  /** A {@code String}. */
  TEXT,
  BOOLEAN,
  INTEGER,
  LONG,
  DOUBLE,
  /** A {@code long[]}. */
  LONGS,
  /** A {@code double[]}. */
  DOUBLES,
  /** A {@code Map<String, Double>}. */
  DOUBLE_MAP,
  /** A {@code byte[]}. */
  BINARY,
  /** An {@code Instant}. */
  TIMESTAMP,
  /** A {@link CheckpointStatus}. Only Spark has such a column. */
  STATUS
}
