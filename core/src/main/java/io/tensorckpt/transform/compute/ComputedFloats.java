package io.tensorckpt.transform.compute;

import io.tensorckpt.codec.Decoder;
import io.tensorckpt.io.RangeSink;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.kernel.Values;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.InlineSource;
import io.tensorckpt.source.descriptor.ConvertedSource;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;
import java.util.List;
import java.util.Objects;
import org.jspecify.annotations.Nullable;

/**
 * Float32 values that are computed from other tensors as they are read. When one such source is the
 * input of another, values pass between them in arrays, without being encoded as bytes.
 */
public abstract class ComputedFloats implements ByteSource {
  private static final long serialVersionUID = 1;

  /**
   * Computes {@code count} values from element {@code first} on, at most {@link
   * Decoder#BATCH_SIZE}.
   */
  protected interface Reader {
    void read(long first, float[] destination, int destinationOffset, int count);
  }

  /** Computes {@code count} values that lie within one row. */
  protected interface RowReader {
    void read(long row, long column, float[] destination, int destinationOffset, int count);
  }

  private final long elementCount;

  private final @Nullable ByteSource[] inputs;

  /**
   * @param inputs float32 or raw sources, addressed by index; null for an absent optional input
   */
  protected ComputedFloats(long elementCount, @Nullable ByteSource... inputs) {
    this.elementCount = elementCount;
    this.inputs = inputs;
  }

  /** Each input is read through {@code session.input(index)}, so that it has its own read-ahead. */
  protected abstract Reader openReader(ReadSession session);

  /** Reports the input ranges that the elements in {@code [from, to)} depend on. */
  protected abstract void collectInputRanges(long from, long to, RangeSink sink);

  /** Returns a reader that splits each read at row boundaries. */
  protected static Reader createRowwiseReader(long columns, RowReader rows) {
    return (first, destination, destinationOffset, count) -> {
      long row = first / columns;
      long column = first - row * columns;
      for (int copiedCount = 0; copiedCount < count; row++, column = 0) {
        int length = (int) Math.min(count - copiedCount, columns - column);
        rows.read(row, column, destination, destinationOffset + copiedCount, length);
        copiedCount += length;
      }
    };
  }

  protected static void addScaled(float[] terms, float factor, float[] sums, int from, int to) {
    for (int i = from; i < to; i++) {
      sums[i] += factor * terms[i];
    }
  }

  static void multiplyElements(float[] factors, float[] products, int from, int to) {
    for (int i = from; i < to; i++) {
      products[i] *= factors[i];
    }
  }

  public static ByteSource toFloat32(TensorDescriptor tensor) {
    return ConvertedSource.of(tensor, DType.FLOAT32);
  }

  /** Returns an in-memory source of these float32 values. */
  public static ByteSource createConstants(float... values) {
    ByteBuffer bytes = ByteBuffer.allocate(values.length * Float.BYTES);
    bytes.order(ByteOrder.LITTLE_ENDIAN).asFloatBuffer().put(values);
    return new InlineSource(bytes.array());
  }

  protected static long countElements(ByteSource floats) {
    return floats.length() / Float.BYTES;
  }

  /** Returns a copy of the inputs. */
  protected final @Nullable ByteSource[] copyInputs() {
    return inputs.clone();
  }

  protected final boolean hasInput(int index) {
    return inputs[index] != null;
  }

  protected final ByteSource getInput(int index) {
    return Objects.requireNonNull(inputs[index]);
  }

  /** Returns the values of a float32 input, buffered for short reads. */
  protected final Values openValues(int index, ReadSession session) {
    if (getInput(index) instanceof ComputedFloats computed) {
      return new ReaderValues(computed.openReader(session.forInput(index)));
    }
    return getInput(index) instanceof ConvertedSource cast
        ? Values.ofBuffered(cast.from(), cast.source(), session.forInput(index))
        : Values.ofBuffered(DType.FLOAT32, getInput(index), session.forInput(index));
  }

  /** Reads a small float32 input whole. */
  protected final float[] readFloats(int index, ReadSession session) {
    float[] values = new float[Math.toIntExact(countElements(getInput(index)))];
    openValues(index, session).read(0, values, 0, values.length);
    return values;
  }

  protected final void collectPartRanges(int index, long from, long to, RangeSink sink) {
    getInput(index)
        .collectFileRanges(from * Float.BYTES, (to - from) * Float.BYTES, sink.forInput(index));
  }

  protected final void collectAllRanges(int index, RangeSink sink) {
    collectPartRanges(index, 0, countElements(getInput(index)), sink);
  }

  @Override
  public final List<ByteSource> sources() {
    return Arrays.stream(inputs).filter(Objects::nonNull).toList();
  }

  @Override
  public final long length() {
    return elementCount * Float.BYTES;
  }

  @Override
  public final void collectFileRanges(long position, long count, RangeSink sink) {
    if (count > 0) {
      collectInputRanges(position / Float.BYTES, (position + count - 1) / Float.BYTES + 1, sink);
    }
  }

  @Override
  public final void read(ReadSession session, long position, ByteBuffer destination)
      throws IOException {
    ReaderCache cache = session.getOrOpen(ReaderCache.class, ReaderCache::new);
    Reader reader = cache.getReader(this, session);
    float[] batch = cache.batch;
    while (destination.hasRemaining()) {
      int skippedBytes = (int) (position % Float.BYTES);
      int count =
          skippedBytes == 0
              ? Math.min(Decoder.BATCH_SIZE, destination.remaining() / Float.BYTES)
              : 0;
      reader.read(position / Float.BYTES, batch, 0, Math.max(1, count));
      if (count > 0) {
        destination.slice().order(ByteOrder.LITTLE_ENDIAN).asFloatBuffer().put(batch, 0, count);
        destination.position(destination.position() + count * Float.BYTES);
        position += (long) count * Float.BYTES;
      } else {
        destination.put((byte) (Float.floatToRawIntBits(batch[0]) >>> (skippedBytes * Byte.SIZE)));
        position++;
      }
    }
  }

  /** Caches the reader of the source that a session read last. */
  private static final class ReaderCache implements ReadSession.CachedState {
    final float[] batch = new float[Decoder.BATCH_SIZE];
    private @Nullable ComputedFloats owner;
    private @Nullable Reader reader;

    @SuppressWarnings("ReferenceEquality")
    Reader getReader(ComputedFloats source, ReadSession session) {
      if (owner != source || reader == null) {
        reader = null;
        reader = source.openReader(session);
        owner = source;
      }
      return reader;
    }
  }

  private record ReaderValues(Reader reader) implements Values {
    @Override
    public void read(long offset, float[] destination, int destinationOffset, int count) {
      for (int copiedCount = 0; copiedCount < count; copiedCount += Decoder.BATCH_SIZE) {
        reader.read(
            offset + copiedCount,
            destination,
            destinationOffset + copiedCount,
            Math.min(Decoder.BATCH_SIZE, count - copiedCount));
      }
    }

    @Override
    public void read(long offset, double[] destination, int destinationOffset, int count) {
      float[] floats = new float[count];
      read(offset, floats, 0, count);
      for (int i = 0; i < count; i++) {
        destination[destinationOffset + i] = floats[i];
      }
    }
  }
}
