package io.tensorckpt.source.descriptor;

import io.tensorckpt.io.ReadSession;
import io.tensorckpt.source.ByteWindow;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Operand;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.tensor.Tensor;
import java.lang.ref.SoftReference;
import java.nio.ByteBuffer;
import java.util.HashMap;
import java.util.Map;

/**
 * A kernel operand that reads a stored tensor through a small buffer.
 *
 * @param argumentIndex its index among the kernel's arguments. A thread has one buffer for each
 *     index, so it may use only one window for each index at a time
 */
public record StoredOperand(TensorDescriptor tensor, ReadSession session, int argumentIndex)
    implements Operand {

  /** Reusable buffers by argument index, to avoid an allocation on each call. */
  private static final ThreadLocal<Map<Integer, SoftReference<ByteBuffer>>> BUFFER_CACHE =
      ThreadLocal.withInitial(HashMap::new);

  @Override
  public DType dtype() {
    return tensor.dtype();
  }

  @Override
  public Shape shape() {
    return tensor.shape();
  }

  @Override
  public Tensor load() {
    byte[] data = new byte[Math.toIntExact(tensor.data().length())];
    tensor.data().collectFileRanges(0, data.length, session);
    tensor.read(session, 0, ByteBuffer.wrap(data));
    return new Tensor(dtype(), shape(), data);
  }

  @Override
  public Window openWindow() {
    return new Window() {
      private final ByteWindow buffered =
          new ByteWindow(tensor.data(), session, StoredOperand.this::getReusableBuffer);
      private long next;

      @Override
      public ByteBuffer fetch(long position, int count) {
        // Read ahead only during sequential access.
        int readAheadBytes = position == next ? ByteWindow.CAPACITY : 0;
        next = position + count;
        try {
          return buffered.fetch(position, count, readAheadBytes);
        } catch (RuntimeException e) {
          throw tensor.wrapReadFailure(e);
        }
      }

      @Override
      public void pinRange(long position, int count) {
        fetch(position, count);
        next = position;
      }

      @Override
      public void copy(long position, ByteBuffer destination) {
        tensor.read(session, position, destination);
      }
    };
  }

  private ByteBuffer getReusableBuffer(int capacity) {
    SoftReference<ByteBuffer> cached = BUFFER_CACHE.get().get(argumentIndex);
    ByteBuffer buffer = cached == null ? null : cached.get();
    if (buffer == null || buffer.capacity() < capacity) {
      buffer = ByteBuffer.allocate(capacity);
      BUFFER_CACHE.get().put(argumentIndex, new SoftReference<>(buffer));
    }
    return buffer.clear();
  }
}
