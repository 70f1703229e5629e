package io.tensorckpt.kernel;

import io.tensorckpt.codec.Decoder;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.ByteWindow;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Operand;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;

/**
 * Decodes any element range of a dtype's bytes, which may start and end inside a unit. Subclasses
 * supply the bytes.
 */
public abstract class ValueReader implements Values {
  private static final int MAX_FETCH_BYTES = ByteWindow.CAPACITY;

  final DType dtype;
  private final Decoder decoder;
  private final int unitElements;
  private final int maxFetchElements;

  // The last partially read unit. Caching it means that sequential reads never seek backward.
  private final float[] cachedUnit;
  private long cachedUnitOffset = -1;

  protected ValueReader(DType dtype) {
    this.dtype = dtype;
    this.decoder = new Decoder(dtype);
    this.unitElements = dtype.unitElements();
    this.maxFetchElements = MAX_FETCH_BYTES / dtype.unitBytes() * unitElements;
    this.cachedUnit = new float[unitElements];
  }

  /** Returns a buffer positioned at these {@code count} bytes, valid until the next call. */
  protected abstract ByteBuffer fetch(long position, int count);

  /** Calls the overload of {@code read} for {@code target}, a float or double array. */
  public static void readInto(
      Values values, long offset, Object target, int targetOffset, int count) {
    if (target instanceof float[] floats) {
      values.read(offset, floats, targetOffset, count);
    } else {
      values.read(offset, (double[]) target, targetOffset, count);
    }
  }

  @Override
  public final void read(long offset, float[] target, int targetOffset, int count) {
    for (int processed = 0, length; processed < count; processed += length) {
      length = countWholeUnitElements(offset + processed, count - processed);
      if (length > 0) {
        decoder.decode(
            fetchUnits(offset + processed, length), target, targetOffset + processed, length);
      } else {
        int skip = decodePartialUnit(offset + processed);
        length = Math.min(count - processed, unitElements - skip);
        System.arraycopy(cachedUnit, skip, target, targetOffset + processed, length);
      }
    }
  }

  @Override
  public final void read(long offset, double[] target, int targetOffset, int count) {
    for (int processed = 0, length; processed < count; processed += length) {
      length = countWholeUnitElements(offset + processed, count - processed);
      if (length > 0) {
        decoder.decode(
            fetchUnits(offset + processed, length), target, targetOffset + processed, length);
      } else {
        target[targetOffset + processed] = cachedUnit[decodePartialUnit(offset + processed)];
        length = 1;
      }
    }
  }

  /** Returns the byte position of the unit that contains element {@code offset}. */
  final long getUnitStartByte(long offset) {
    return offset / unitElements * dtype.unitBytes();
  }

  /** Returns the byte position after the unit that contains element {@code offset - 1}. */
  final long getUnitEndByte(long offset) {
    return getUnitStartByte(offset + unitElements - 1);
  }

  // Units are powers of two, and a division per short row would be measurable.
  private int countWholeUnitElements(long offset, int count) {
    return (offset & (unitElements - 1)) == 0
        ? Math.min(count & -unitElements, maxFetchElements)
        : 0;
  }

  private ByteBuffer fetchUnits(long offset, int count) {
    int shift = Integer.numberOfTrailingZeros(unitElements);
    return fetch((offset >> shift) * dtype.unitBytes(), (count >> shift) * dtype.unitBytes());
  }

  /**
   * Caches the unit that contains element {@code offset}, and returns the element's index in it.
   */
  private int decodePartialUnit(long offset) {
    long start = offset & -unitElements;
    if (cachedUnitOffset != start) {
      decoder.decode(fetchUnits(start, unitElements), cachedUnit, 0, unitElements);
      cachedUnitOffset = start;
    }
    return (int) (offset - start);
  }

  static final class Windowed extends ValueReader {
    private final Operand.Window window;

    Windowed(DType dtype, Operand.Window window) {
      super(dtype);
      this.window = window;
    }

    @Override
    protected ByteBuffer fetch(long position, int count) {
      return window.fetch(position, count);
    }

    @Override
    public void pinRange(long offset, long count) {
      window.pinRange(
          getUnitStartByte(offset),
          (int) (getUnitEndByte(offset + count) - getUnitStartByte(offset)));
    }
  }

  static final class Stored extends ValueReader {
    private final ByteSource bytes;
    private final ReadSession session;

    private record Scratch(ByteBuffer buffer) implements ReadSession.CachedState {}

    Stored(TensorDescriptor tensor, ReadSession session) {
      super(tensor.dtype());
      this.bytes = tensor.data();
      this.session = session;
    }

    @Override
    protected ByteBuffer fetch(long position, int count) {
      try {
        ByteBuffer buffer =
            session
                .getOrOpen(
                    Scratch.class, () -> new Scratch(ByteBuffer.allocateDirect(MAX_FETCH_BYTES)))
                .buffer();
        bytes.read(session, position, buffer.clear().limit(count));
        return buffer.flip();
      } catch (IOException e) {
        throw new UncheckedIOException(e);
      }
    }

    @Override
    public void prefetch(long offset, long count) {
      bytes.collectFileRanges(
          getUnitStartByte(offset),
          dtype.byteCount(offset + count) - getUnitStartByte(offset),
          session);
    }
  }
}
