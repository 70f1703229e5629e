package io.tensorckpt.simd;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.MappedByteBuffer;
import org.jspecify.annotations.Nullable;

/** The input of a sum loop: a decoded array if one is set, else the batch's stored bytes. */
public final class BatchOperand {
  static final BatchOperand EMPTY = new BatchOperand(ByteBuffer.allocateDirect(0));

  /**
   * Positioned at the batch. With this type, {@code slice} needs no bridge method, which may not be
   * inlined.
   */
  final MappedByteBuffer block;

  boolean isFloat16;
  float @Nullable [] floats;
  double @Nullable [] doubles;

  public BatchOperand(ByteBuffer direct) {
    this.block = (MappedByteBuffer) direct;
  }

  ByteBuffer getBytes() {
    return block.order(ByteOrder.LITTLE_ENDIAN);
  }

  float getFloat(int index) {
    float[] decoded = floats;
    return decoded != null
        ? decoded[index]
        : block.getFloat(block.position() + index * Float.BYTES);
  }

  public double getDouble(int index) {
    double[] decoded = doubles;
    return decoded != null
        ? decoded[index]
        : block.getDouble(block.position() + index * Double.BYTES);
  }
}
