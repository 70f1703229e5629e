package io.tensorckpt.spark.function;

import static org.apache.spark.sql.types.DataTypes.BinaryType;
import static org.apache.spark.sql.types.DataTypes.DoubleType;
import static org.apache.spark.sql.types.DataTypes.LongType;
import static org.apache.spark.sql.types.DataTypes.StringType;
import static org.apache.spark.sql.types.DataTypes.createArrayType;
import static org.apache.spark.sql.types.DataTypes.createMapType;

import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.NullType;
import org.apache.spark.sql.types.StructType;

/** The types of the functions' parameters and results. */
enum SqlType {
  TENSOR,
  ATTRIBUTES,
  DOUBLE,
  DOUBLES,
  INTEGER,
  INTEGERS,
  STRING;

  /**
   * The type that an argument must take. A tensor keeps whatever other fields it has, and an ML
   * vector stands for an array of doubles.
   */
  DataType resolveType(DataType given) {
    if (this == TENSOR && !(given instanceof NullType)) {
      TensorStruct.of(given);
      return given;
    }
    return this == DOUBLES && given.simpleString().equals("vector") ? given : dataType();
  }

  DataType dataType() {
    return switch (this) {
      case TENSOR ->
          new StructType()
              .add("dtype", StringType)
              .add("shape", createArrayType(LongType))
              .add("data", BinaryType);
      case ATTRIBUTES -> createMapType(StringType, StringType);
      case DOUBLE -> DoubleType;
      case DOUBLES -> createArrayType(DoubleType);
      case INTEGER -> LongType;
      case INTEGERS -> createArrayType(LongType);
      case STRING -> StringType;
    };
  }
}
