package io.tensorckpt.spark.internal.optimizer;

import io.tensorckpt.spark.function.CallEvaluator;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.catalyst.expressions.GenericInternalRow;
import org.apache.spark.sql.catalyst.expressions.UnsafeRow;
import org.apache.spark.sql.types.StructField;
import org.apache.spark.sql.types.StructType;
import org.jspecify.annotations.Nullable;

/**
 * A row of a {@link BatchEvaluator}: its inputs, then the result of each call. Reading the slot of
 * a call that failed throws that call's exception.
 */
@SuppressWarnings("serial")
final class SlotRow extends GenericInternalRow {
  private final long inputBytes;
  private boolean hasFailure;

  /** Copies {@code input}, whose buffer Spark reuses. */
  SlotRow(InternalRow input, StructType inputType, int slotCount) {
    super(slotCount);
    InternalRow copy = input.copy();
    inputBytes = copy instanceof UnsafeRow unsafe ? unsafe.getSizeInBytes() : 0;
    StructField[] fields = inputType.fields();
    for (int slot = 0; slot < fields.length; slot++) {
      values()[slot] = copy.isNullAt(slot) ? null : copy.get(slot, fields[slot].dataType());
    }
  }

  @Override
  @SuppressWarnings("NullAway")
  public @Nullable Object genericGet(int slot) {
    if (values()[slot] instanceof RuntimeException failure) {
      throw failure;
    }
    return values()[slot];
  }

  void setFailure(int slot, RuntimeException failure) {
    values()[slot] = failure;
    hasFailure = true;
  }

  boolean hasFailure() {
    return hasFailure;
  }

  /** Clears {@code slot}, and returns the size of the result that it held. */
  long releaseSlot(int slot) {
    long byteCount = CallEvaluator.countResultBytes(values()[slot]);
    setNullAt(slot);
    return byteCount;
  }

  /** Returns an upper bound of the bytes that the slots hold. */
  long countBytes() {
    long byteCount = inputBytes;
    for (Object value : values()) {
      byteCount += CallEvaluator.countResultBytes(value);
    }
    return byteCount;
  }
}
