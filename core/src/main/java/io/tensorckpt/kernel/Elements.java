package io.tensorckpt.kernel;

import static java.lang.invoke.MethodHandles.byteArrayViewVarHandle;
import static java.nio.ByteOrder.LITTLE_ENDIAN;

import io.tensorckpt.source.strided.CopyLoops;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import java.lang.invoke.VarHandle;
import java.util.Arrays;

/** Copies elements of {@code elementBytes} bytes without decoding. Offsets count elements. */
public final class Elements {

  private static final VarHandle INT = byteArrayViewVarHandle(int[].class, LITTLE_ENDIAN);

  private Elements() {}

  /**
   * Returns {@code dtype} if its elements are whole bytes, else such a dtype that represents them
   * exactly.
   */
  public static DType getByteAlignedDtype(DType dtype) {
    if (dtype == DType.STRING) {
      throw new InvalidDataException("dtype string has no fixed size");
    }
    if (dtype.unitElements() == 1) {
      return dtype;
    }
    return switch (dtype.kind()) {
      case BLOCK -> DType.FLOAT32;
      case FLOAT -> DType.FLOAT8_E5M2;
      default -> DType.INT8;
    };
  }

  /** Returns the dtype after a permutation of elements, for which blocks must be dequantized. */
  public static DType getRearrangedDtype(DType dtype) {
    return dtype.kind() == DType.Kind.BLOCK ? DType.FLOAT32 : dtype;
  }

  /**
   * Copies every {@code step}th element of {@code source} to consecutive elements of {@code
   * target}.
   */
  public static void gather(
      int elementBytes,
      byte[] source,
      int sourceOffset,
      int step,
      byte[] target,
      int targetOffset,
      int count) {
    int sourceByte = sourceOffset * elementBytes;
    int targetByte = targetOffset * elementBytes;

    if (step == 1) {
      System.arraycopy(source, sourceByte, target, targetByte, count * elementBytes);
    } else if (elementBytes == Integer.BYTES && step == 2) {
      // The most common stride. As a constant, it lets the JIT remove the bounds checks.
      for (int i = 0; i < count; i++) {
        INT.set(
            target,
            targetByte + i * Integer.BYTES,
            (int) INT.get(source, sourceByte + i * Long.BYTES));
      }
    } else {
      CopyLoops.copy(
          elementBytes,
          source,
          sourceByte,
          step * elementBytes,
          target,
          targetByte,
          elementBytes,
          count);
    }
  }

  public static void clear(int elementBytes, byte[] target, int targetOffset, int count) {
    if (count == 1 && elementBytes == Integer.BYTES) {
      INT.set(target, targetOffset * Integer.BYTES, 0);
    } else {
      Arrays.fill(
          target, targetOffset * elementBytes, (targetOffset + count) * elementBytes, (byte) 0);
    }
  }
}
