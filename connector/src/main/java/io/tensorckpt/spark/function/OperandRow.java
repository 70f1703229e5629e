package io.tensorckpt.spark.function;

import io.tensorckpt.kernel.ConstantOperand;
import io.tensorckpt.tensor.Operand;
import io.tensorckpt.tensor.Tensor;
import java.util.stream.IntStream;
import org.apache.spark.sql.catalyst.expressions.GenericInternalRow;
import org.jspecify.annotations.Nullable;

/**
 * A function's result as a struct. Another function takes its operand directly. The bytes of a
 * constant are read only if Spark asks for {@code data}.
 */
@SuppressWarnings("serial")
final class OperandRow extends GenericInternalRow {
  private static final int DATA_INDEX = 2;

  /** Null after deserialization, as in a folded literal; the fields then hold the tensor. */
  final transient @Nullable Operand operand;

  OperandRow(Operand operand) {
    super(
        TensorStruct.toFields(
            operand.getType(), operand instanceof Tensor tensor ? tensor.data() : new byte[0]));
    this.operand = operand;
  }

  @Override
  public Object genericGet(int ordinal) {
    return ordinal == DATA_INDEX && operand instanceof ConstantOperand constant
        ? constant.load().data()
        : values()[ordinal];
  }

  @Override
  public boolean isNullAt(int ordinal) {
    return false;
  }

  @Override
  public GenericInternalRow copy() {
    return new GenericInternalRow(
        IntStream.range(0, numFields()).mapToObj(this::genericGet).toArray());
  }
}
