package io.tensorckpt.spark.function;

import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.tensor.TensorType;
import java.util.function.Predicate;
import java.util.stream.IntStream;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.catalyst.expressions.GenericInternalRow;
import org.apache.spark.sql.catalyst.expressions.UnsafeArrayData;
import org.apache.spark.sql.catalyst.util.ArrayData;
import org.apache.spark.sql.types.ArrayType;
import org.apache.spark.sql.types.BinaryType;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.IntegerType;
import org.apache.spark.sql.types.LongType;
import org.apache.spark.sql.types.StringType;
import org.apache.spark.sql.types.StructField;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.unsafe.types.UTF8String;

/**
 * Where a tensor's three fields are in a struct that may have others.
 *
 * @param isDescribed whether {@code data} holds the scan's description of a tensor or the handle of
 *     {@link InternedBytes}, not the bytes
 */
public record TensorStruct(
    int width, int dtype, int shape, int data, boolean intShape, boolean isDescribed) {

  public static TensorStruct of(DataType type) {
    StructField[] fields = type instanceof StructType struct ? struct.fields() : new StructField[0];
    int dtype = findFieldIndex(fields, "dtype", field -> field instanceof StringType);
    int shape = findFieldIndex(fields, "shape", field -> isIntArray(field) || isLongArray(field));
    int data = findFieldIndex(fields, "data", field -> field instanceof BinaryType);
    if (dtype < 0 || shape < 0 || data < 0) {
      throw new InvalidDataException(
          "a tensor is a struct with one each of dtype string, shape array<bigint> and data binary,"
              + " such as struct(*) of a row, not %s",
          type.catalogString());
    }
    return new TensorStruct(
        fields.length, dtype, shape, data, isIntArray(fields[shape].dataType()), false);
  }

  public TensorStruct described() {
    return new TensorStruct(width, dtype, shape, data, intShape, true);
  }

  /**
   * Not as an {@code InternalRow}, or javac would name its supertype in Scala 2.12, which 2.13 does
   * not have.
   */
  static Object toRow(TensorType type, byte[] data) {
    return new GenericInternalRow(toFields(type, data));
  }

  static Object[] toFields(TensorType type, byte[] data) {
    return new Object[] {
      UTF8String.fromString(type.dtype().toString()),
      UnsafeArrayData.fromPrimitiveArray(type.shape().dims()),
      data
    };
  }

  /** As in the unmatched side of an outer join, or a row that holds an error. */
  public boolean isNull(InternalRow row) {
    return row.isNullAt(dtype) || row.isNullAt(shape) || row.isNullAt(data);
  }

  TensorType typeOf(InternalRow row) {
    ArrayData array = Arguments.requireNoNulls(row.getArray(shape), "shape");
    long[] dims =
        intShape ? IntStream.of(array.toIntArray()).asLongStream().toArray() : array.toLongArray();
    return new TensorType(DType.parse(row.getUTF8String(dtype).toString()), Shape.of(dims));
  }

  /** -1 unless just one field has the name, and it has the type. */
  private static int findFieldIndex(
      StructField[] fields, String name, Predicate<DataType> hasExpectedType) {
    int[] named =
        IntStream.range(0, fields.length)
            .filter(i -> fields[i].name().equalsIgnoreCase(name))
            .toArray();
    return named.length == 1 && hasExpectedType.test(fields[named[0]].dataType()) ? named[0] : -1;
  }

  private static boolean isIntArray(DataType type) {
    return type instanceof ArrayType array && array.elementType() instanceof IntegerType;
  }

  private static boolean isLongArray(DataType type) {
    return type instanceof ArrayType array && array.elementType() instanceof LongType;
  }
}
