package io.tensorckpt.simd;

import io.tensorckpt.tensor.DType;
import java.nio.ByteBuffer;

/**
 * Up to {@link SimdProvider#MAX_BATCH_SIZE} consecutive elements of a tensor. They are decoded only
 * on request, since most loops read the stored bytes. Each result is valid until the batch
 * advances.
 */
public abstract class Batch {
  public abstract DType getDtype();

  /** Returns the direct buffer of {@link #getOperand}, positioned at the batch's stored bytes. */
  public abstract ByteBuffer getBytes();

  /** Returns the values of a dtype that {@linkplain DType#fitsFloat fits float32}. */
  public abstract float[] getFloats();

  /** Returns the values, or their magnitudes if the dtype is complex. */
  public abstract double[] getScalars();

  /** Returns the reusable operand that the methods below fill in. */
  protected abstract BatchOperand getOperand();

  /** Returns an operand of the stored bytes. */
  final BatchOperand toStoredOperand() {
    BatchOperand operand = getOperand();
    operand.isFloat16 = getDtype() == DType.FLOAT16;
    getBytes();
    operand.floats = null;
    operand.doubles = null;
    return operand;
  }

  /** Returns an operand of {@link #getFloats}. */
  final BatchOperand toDecodedOperand() {
    BatchOperand operand = toStoredOperand();
    operand.floats = getFloats();
    return operand;
  }

  /** Returns an operand of float32 values, which skips decoding if they are stored as such. */
  final BatchOperand toFloatOperand() {
    return getDtype() == DType.FLOAT32 ? toStoredOperand() : toDecodedOperand();
  }

  /**
   * Returns an operand of {@link #getScalars}, which skips decoding if they are stored as float64.
   */
  public final BatchOperand toDoubleOperand() {
    double[] values = getDtype() == DType.FLOAT64 ? null : getScalars();
    BatchOperand operand = toStoredOperand();
    operand.doubles = values;
    return operand;
  }
}
