package io.tensorckpt.spark.internal.optimizer;

import io.tensorckpt.spark.internal.CatalystTrees;
import io.tensorckpt.view.Columns;
import java.util.Arrays;
import java.util.List;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.catalyst.expressions.ApplyFunctionExpression;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.GenericInternalRow;
import org.apache.spark.sql.catalyst.expressions.Literal;
import org.apache.spark.sql.catalyst.expressions.RegExpReplace;
import org.apache.spark.sql.catalyst.expressions.ToPrettyString;
import org.apache.spark.sql.connector.catalog.functions.ScalarFunction;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.DataTypes;
import org.apache.spark.sql.types.StructField;
import org.apache.spark.sql.types.StructType;
import org.jspecify.annotations.Nullable;

/** Truncates tensor bytes for display, as a binary column or within a tensor struct. */
record TruncateBinary(DataType type) implements ScalarFunction<Object> {
  private static final int DISPLAYED_BYTES = 16;

  /** One byte more than is displayed. If present, that byte is printed as an ellipsis. */
  static final int PREFIX_BYTES = DISPLAYED_BYTES + 1;

  static boolean isTensorStruct(DataType type) {
    return type instanceof StructType struct
        && Arrays.asList(struct.fieldNames()).containsAll(List.of("dtype", "shape", Columns.DATA))
        && struct.apply(Columns.DATA).dataType().equals(DataTypes.BinaryType);
  }

  static boolean isApplied(ToPrettyString printed) {
    return printed.child() instanceof ApplyFunctionExpression call
        && call.function() instanceof TruncateBinary;
  }

  static Expression apply(ToPrettyString printed) {
    return new RegExpReplace(
        printed.mapChildren(TruncateBinary::createCall),
        CatalystTrees.createStringLiteral(
            "(\\[(?:\\p{XDigit}{2} ){" + DISPLAYED_BYTES + "})\\p{XDigit}{2}\\]"),
        CatalystTrees.createStringLiteral("$1...]"),
        new Literal(1, DataTypes.IntegerType));
  }

  private static Expression createCall(Expression value) {
    return CatalystTrees.construct(
        ApplyFunctionExpression.class, new TruncateBinary(value.dataType()), List.of(value));
  }

  @Override
  public @Nullable Object produceResult(InternalRow input) {
    if (input.isNullAt(0)) {
      return null;
    }
    if (!(type instanceof StructType struct)) {
      return truncate(input.getBinary(0));
    }
    StructField[] fields = struct.fields();
    InternalRow tensor = input.getStruct(0, fields.length);
    Object[] values = new Object[fields.length];
    for (int i = 0; i < fields.length; i++) {
      Object value = tensor.get(i, fields[i].dataType());
      values[i] = value instanceof byte[] bytes ? truncate(bytes) : value;
    }
    return new GenericInternalRow(values);
  }

  private static byte[] truncate(byte[] bytes) {
    return Arrays.copyOf(bytes, Math.min(bytes.length, PREFIX_BYTES));
  }

  @Override
  public DataType[] inputTypes() {
    return new DataType[] {type};
  }

  @Override
  public DataType resultType() {
    return type;
  }

  @Override
  public String name() {
    return "tensor_preview";
  }

  @Override
  public String canonicalName() {
    return "io.tensorckpt." + name();
  }
}
