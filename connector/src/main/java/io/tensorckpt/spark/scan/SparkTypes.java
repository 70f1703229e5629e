package io.tensorckpt.spark.scan;

import io.tensorckpt.scan.CheckpointStatus;
import io.tensorckpt.view.ColumnType;
import io.tensorckpt.view.ViewColumn;
import java.time.Instant;
import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import java.util.stream.Stream;
import org.apache.spark.sql.catalyst.expressions.GenericInternalRow;
import org.apache.spark.sql.catalyst.expressions.UnsafeArrayData;
import org.apache.spark.sql.catalyst.util.ArrayBasedMapData;
import org.apache.spark.sql.catalyst.util.GenericArrayData;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.DataTypes;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.unsafe.types.UTF8String;
import org.jspecify.annotations.Nullable;

/** Converts a view's columns and values to Spark's types. */
public final class SparkTypes {
  private SparkTypes() {}

  public static StructType toSchema(List<? extends ViewColumn<?>> columns) {
    StructType schema = new StructType();
    for (ViewColumn<?> column : columns) {
      schema = schema.add(column.name(), toDataType(column.type()));
    }
    return schema;
  }

  static DataType toDataType(ColumnType type) {
    return switch (type) {
      case TEXT -> DataTypes.StringType;
      case BOOLEAN -> DataTypes.BooleanType;
      case INTEGER -> DataTypes.IntegerType;
      case LONG -> DataTypes.LongType;
      case DOUBLE -> DataTypes.DoubleType;
      case LONGS -> DataTypes.createArrayType(DataTypes.LongType, false);
      case DOUBLES -> DataTypes.createArrayType(DataTypes.DoubleType, false);
      case DOUBLE_MAP -> DataTypes.createMapType(DataTypes.StringType, DataTypes.DoubleType, false);
      case BINARY -> DataTypes.BinaryType;
      case TIMESTAMP -> DataTypes.TimestampType;
      case STATUS ->
          new StructType()
              .add("size", DataTypes.LongType)
              .add("modification_time", DataTypes.TimestampType)
              .add("version", DataTypes.StringType);
    };
  }

  public static @Nullable Object toSpark(@Nullable Object value) {
    if (value instanceof String text) {
      return UTF8String.fromString(text);
    } else if (value instanceof long[] longs) {
      return UnsafeArrayData.fromPrimitiveArray(longs);
    } else if (value instanceof double[] doubles) {
      return UnsafeArrayData.fromPrimitiveArray(doubles);
    } else if (value instanceof Map<?, ?> entries) {
      return new ArrayBasedMapData(
          new GenericArrayData(entries.keySet().stream().map(SparkTypes::toSpark).toArray()),
          new GenericArrayData(entries.values().toArray()));
    } else if (value instanceof CheckpointStatus status) {
      return new GenericInternalRow(
          Stream.of(status.size(), status.modificationTime(), status.version())
              .map(SparkTypes::toSpark)
              .toArray());
    }
    return value instanceof Instant time
        ? TimeUnit.MILLISECONDS.toMicros(time.toEpochMilli())
        : value;
  }
}
