package io.tensorckpt.source.strided;

import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.nio.ByteOrder;

/**
 * The inner loops of a strided copy. Each reads {@code in} at {@code inOffset} and writes {@code
 * out} at {@code outOffset}. Strides are in bytes.
 */
public final class CopyLoops {
  private static final VarHandle SHORTS = createViewHandle(short[].class);
  private static final VarHandle INTS = createViewHandle(int[].class);
  private static final VarHandle LONGS = createViewHandle(long[].class);

  private static final long EVEN_BYTES = 0x00FF00FF00FF00FFL;
  private static final long EVEN_SHORTS = 0x0000FFFF0000FFFFL;
  private static final long EVEN_INTS = 0x00000000FFFFFFFFL;

  private CopyLoops() {}

  private static VarHandle createViewHandle(Class<?> type) {
    return MethodHandles.byteArrayViewVarHandle(type, ByteOrder.LITTLE_ENDIAN);
  }

  /** Copies {@code count} elements of {@code width} bytes each. */
  public static void copy(
      int width,
      byte[] in,
      int inOffset,
      int inStride,
      byte[] out,
      int outOffset,
      int outStride,
      int count) {
    switch (width) {
      case Byte.BYTES -> {
        for (int i = 0; i < count; i++, inOffset += inStride, outOffset += outStride) {
          out[outOffset] = in[inOffset];
        }
      }
      case Short.BYTES -> {
        for (int i = 0; i < count; i++, inOffset += inStride, outOffset += outStride) {
          SHORTS.set(out, outOffset, (short) SHORTS.get(in, inOffset));
        }
      }
      case Integer.BYTES -> {
        for (int i = 0; i < count; i++, inOffset += inStride, outOffset += outStride) {
          INTS.set(out, outOffset, (int) INTS.get(in, inOffset));
        }
      }
      case Long.BYTES -> {
        for (int i = 0; i < count; i++, inOffset += inStride, outOffset += outStride) {
          LONGS.set(out, outOffset, (long) LONGS.get(in, inOffset));
        }
      }
      default -> {
        for (int i = 0; i < count; i++, inOffset += inStride, outOffset += outStride) {
          System.arraycopy(in, inOffset, out, outOffset, width);
        }
      }
    }
  }

  /** Transposes four source lines of ints, producing two target rows at a time. */
  static void transposeInts(
      byte[] in,
      int inOffset,
      int inStride,
      byte[] out,
      int outOffset,
      int outStride,
      int byteCount) {
    for (int i = inOffset; i < inOffset + byteCount; i += Long.BYTES, outOffset += 2 * outStride) {
      long a = (long) LONGS.get(in, i);
      long b = (long) LONGS.get(in, i + inStride);
      long c = (long) LONGS.get(in, i + 2 * inStride);
      long d = (long) LONGS.get(in, i + 3 * inStride);
      LONGS.set(out, outOffset, interleaveEven(a, b, 32, EVEN_INTS));
      LONGS.set(out, outOffset + Long.BYTES, interleaveEven(c, d, 32, EVEN_INTS));
      LONGS.set(out, outOffset + outStride, interleaveOdd(a, b, 32, EVEN_INTS));
      LONGS.set(out, outOffset + outStride + Long.BYTES, interleaveOdd(c, d, 32, EVEN_INTS));
    }
  }

  /** Transposes four source lines of shorts, producing four target rows at a time. */
  static void transposeShorts(
      byte[] in,
      int inOffset,
      int inStride,
      byte[] out,
      int outOffset,
      int outStride,
      int byteCount) {
    for (int i = inOffset; i < inOffset + byteCount; i += Long.BYTES, outOffset += 4 * outStride) {
      long a = (long) LONGS.get(in, i);
      long b = (long) LONGS.get(in, i + inStride);
      long c = (long) LONGS.get(in, i + 2 * inStride);
      long d = (long) LONGS.get(in, i + 3 * inStride);
      long first = interleaveEven(a, b, 16, EVEN_SHORTS);
      long second = interleaveEven(c, d, 16, EVEN_SHORTS);
      LONGS.set(out, outOffset, interleaveEven(first, second, 32, EVEN_INTS));
      LONGS.set(out, outOffset + 2 * outStride, interleaveOdd(first, second, 32, EVEN_INTS));
      first = interleaveOdd(a, b, 16, EVEN_SHORTS);
      second = interleaveOdd(c, d, 16, EVEN_SHORTS);
      LONGS.set(out, outOffset + outStride, interleaveEven(first, second, 32, EVEN_INTS));
      LONGS.set(out, outOffset + 3 * outStride, interleaveOdd(first, second, 32, EVEN_INTS));
    }
  }

  /** Interleaves two lines: even bytes go to {@code outOffset}, odd bytes to {@code oddOffset}. */
  static void interleaveBytes(
      byte[] in,
      int inOffset,
      int inStride,
      byte[] out,
      int outOffset,
      int oddOffset,
      int byteCount) {
    for (int i = 0; i < byteCount; i += Long.BYTES) {
      long a = (long) LONGS.get(in, inOffset + i);
      long b = (long) LONGS.get(in, inOffset + inStride + i);
      LONGS.set(out, outOffset + i, interleaveEven(a, b, 8, EVEN_BYTES));
      LONGS.set(out, oddOffset + i, interleaveOdd(a, b, 8, EVEN_BYTES));
    }
  }

  /** Interleaves the even-indexed elements of two words. */
  private static long interleaveEven(long a, long b, int bits, long evenMask) {
    return a ^ (computeSwapDelta(a, b, bits, evenMask) << bits);
  }

  private static long interleaveOdd(long a, long b, int bits, long evenMask) {
    return b ^ computeSwapDelta(a, b, bits, evenMask);
  }

  private static long computeSwapDelta(long a, long b, int bits, long evenMask) {
    return ((a >>> bits) ^ b) & evenMask;
  }
}
