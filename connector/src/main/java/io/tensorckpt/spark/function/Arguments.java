package io.tensorckpt.spark.function;

import io.tensorckpt.codec.Overflow;
import io.tensorckpt.kernel.ConstantOperand;
import io.tensorckpt.kernel.ConvAttributes;
import io.tensorckpt.kernel.ResultTypes;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Operand;
import io.tensorckpt.tensor.Tensor;
import io.tensorckpt.tensor.TensorType;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.catalyst.util.ArrayData;
import org.apache.spark.sql.catalyst.util.MapData;
import org.jspecify.annotations.Nullable;

/**
 * One call's arguments, as the kernels take them.
 *
 * @param structs for the tensor arguments, which come first
 * @param opened the operands of the described arguments, by index; other elements are null
 * @param overflow what a cast does with a finite value that the new dtype cannot hold
 */
record Arguments(
    InternalRow row, List<TensorStruct> structs, @Nullable Operand[] opened, Overflow overflow) {
  Arguments(InternalRow row, List<TensorStruct> structs, Overflow overflow) {
    this(row, structs, new Operand[structs.size()], overflow);
  }

  /** Whether the argument is given, and not null. */
  boolean hasArgument(int index) {
    return index < row.numFields()
        && !row.isNullAt(index)
        && (index >= structs.size() || !structs.get(index).isNull(getStruct(index)));
  }

  Operand getOperand(int index) {
    Operand operand = findOperand(index);
    if (operand != null) {
      return operand;
    }
    TensorType type = getType(index);
    return new Tensor(type.dtype(), type.shape(), getData(index));
  }

  @Nullable ConstantOperand findConstant(int index) {
    return findOperand(index) instanceof ConstantOperand constant ? constant : null;
  }

  /** Returns null if the tensor has yet to be parsed from the fields of its struct. */
  private @Nullable Operand findOperand(int index) {
    if (index >= structs.size() || row.isNullAt(index)) {
      return null;
    }
    Object struct = getStruct(index);
    return struct instanceof OperandRow result ? result.operand : opened[index];
  }

  byte[] getData(int index) {
    return getStruct(index).getBinary(structs.get(index).data());
  }

  Tensor loadTensor(int index) {
    return getOperand(index).load();
  }

  TensorType getType(int index) {
    Operand operand = findOperand(index);
    return operand == null ? structs.get(index).typeOf(getStruct(index)) : operand.getType();
  }

  DType getDtype(int index) {
    return DType.parse(row.getUTF8String(index).toString());
  }

  double getDouble(int index) {
    return row.getDouble(index);
  }

  /** The argument is an array of doubles or an ML vector. */
  ArrayData getDoubles(int index) {
    Object value = row.get(index, SqlType.DOUBLES.dataType());
    return value instanceof ArrayData array ? array : DoubleArrays.fromVector((InternalRow) value);
  }

  <T> T getChoice(int index, T[] choices) {
    return ConvAttributes.parseChoice(
        "kind", row.getUTF8String(index).toString(), List.of(choices));
  }

  long getLong(int index) {
    return row.getLong(index);
  }

  int[] getInts(int index) {
    return Arrays.stream(getLongs(index)).mapToInt(Arguments::toIntExact).toArray();
  }

  int getInt(int index) {
    return toIntExact(row.getLong(index));
  }

  long[] getLongs(int index) {
    return requireNoNulls(row.getArray(index), "shape or axes").toLongArray();
  }

  ConvAttributes getAttributes(int index) {
    Map<String, String> text = new HashMap<>();
    if (hasArgument(index)) {
      MapData map = row.getMap(index);
      ArrayData values = requireNoNulls(map.valueArray(), "attributes");
      for (int i = 0; i < map.numElements(); i++) {
        text.put(map.keyArray().getUTF8String(i).toString(), values.getUTF8String(i).toString());
      }
    }
    try {
      return ConvAttributes.parse(text);
    } catch (InvalidDataException e) {
      throw new InvalidDataException(
          "%s (for %s)", String.valueOf(e.getMessage()), String.join(" and ", formatShapes()));
    }
  }

  /** The axes that follow the tensor, or else its own in reverse. */
  int[] getPermutation() {
    return hasArgument(1) ? getInts(1) : ResultTypes.getReversedAxes(getType(0).shape());
  }

  static ArrayData requireNoNulls(ArrayData array, String what) {
    for (int i = 0; i < array.numElements(); i++) {
      if (array.isNullAt(i)) {
        throw new InvalidDataException("there is a null in the %s", what);
      }
    }
    return array;
  }

  private List<String> formatShapes() {
    return IntStream.range(0, structs.size())
        .filter(this::hasArgument)
        .mapToObj(index -> getType(index).shape().toString())
        .toList();
  }

  private InternalRow getStruct(int index) {
    return row.getStruct(index, structs.get(index).width());
  }

  private static int toIntExact(long value) {
    if (value != (int) value) {
      throw new InvalidDataException("%d is out of range for an axis or a count", value);
    }
    return (int) value;
  }
}
