package io.tensorckpt.source.strided;

import io.tensorckpt.io.ReadSession;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.tensor.Shape;
import java.io.Closeable;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.Objects;

/** A source that is materialized in memory, one bounded tile at a time. */
public abstract class TiledSource implements ByteSource {
  private static final long serialVersionUID = 1;

  /** Stays in the L2 cache. */
  static final int SMALL_TILE_BYTES = 128 << 10;

  /** Sized so that two tiles for each core, as a diff needs, fit in a quarter of the heap. */
  static final int LARGE_TILE_BYTES = computeLargeTileBytes(Runtime.getRuntime());

  /** Returns a power of two, so that tile boundaries align with task boundaries. */
  private static int computeLargeTileBytes(Runtime jvm) {
    long heapBytesPerTile = jvm.maxMemory() / 8 / jvm.availableProcessors();
    return (int) Math.max(1 << 20, Math.min(64 << 20, Long.highestOneBit(heapBytesPerTile)));
  }

  /** The result as a row-major array of bytes. */
  final Shape shape;

  TiledSource(Shape shape) {
    this.shape = shape;
  }

  /** Writes the tile to the start of {@code target}, using the scratch state of {@code buffer}. */
  abstract void fillTile(ReadSession session, Tile tile, TileBuffer buffer, PagedBuffer target)
      throws IOException;

  Tile getTileAt(long position) {
    return Tile.findContaining(shape, LARGE_TILE_BYTES, position);
  }

  @Override
  public final long length() {
    return shape.numel();
  }

  @Override
  public final void read(ReadSession session, long position, ByteBuffer destination)
      throws IOException {
    long start = position - destination.position();
    withBuffer(
        session,
        start + destination.limit(),
        buffer -> {
          while (destination.hasRemaining()) {
            buffer.copy(session, this, start + destination.position(), destination);
          }
        });
  }

  /** A full read is materialized directly in the result array, without a tile buffer. */
  @Override
  public final byte[] toArray(ReadSession session, long position, int count) throws IOException {
    return position == 0 && count == length()
        ? materialize(session, 0, count, count)[0]
        : ByteSource.super.toArray(session, position, count);
  }

  /**
   * Materializes a range that is a box into new arrays, each a multiple of the outermost stride.
   */
  final byte[][] materialize(ReadSession session, long position, long count, int pageBytes)
      throws IOException {
    Tile tile = Objects.requireNonNull(Tile.fromRange(shape, position, count));
    PagedBuffer pages = PagedBuffer.allocate(count, pageBytes);
    withBuffer(session, tile.end(), buffer -> fillTile(session, tile, buffer, pages));
    return pages.arrays();
  }

  private interface BufferAction {
    void run(TileBuffer buffer) throws IOException;
  }

  private void withBuffer(ReadSession session, long end, BufferAction action) throws IOException {
    // Remove the buffer from the pool while in use, since the source may need its own.
    TileBuffer buffer = session.getOrOpen(BufferPool.class, BufferPool::new).acquire(this);
    try {
      action.run(buffer);
    } catch (IOException | RuntimeException e) {
      buffer.close();
      throw e;
    }
    buffer.finished = end == length();
    session.getOrOpen(BufferPool.class, BufferPool::new).release(buffer);
  }

  /** A session's tile buffers, which are reused across tensors. */
  private static final class BufferPool implements Closeable {
    private static final int MAX_BUFFERS = 4;

    private final Deque<TileBuffer> buffers = new ArrayDeque<>();

    TileBuffer acquire(TiledSource reader) throws IOException {
      TileBuffer chosen = buffers.size() < MAX_BUFFERS ? null : buffers.peekFirst();
      for (TileBuffer buffer : buffers) {
        if (reader.equals(buffer.owner)) {
          buffers.remove(buffer);
          return buffer;
        }
        chosen = buffer.finished ? buffer : chosen;
      }
      chosen = chosen == null ? new TileBuffer() : chosen;
      buffers.remove(chosen);
      chosen.close();
      chosen.owner = reader;
      return chosen;
    }

    void release(TileBuffer buffer) {
      buffers.addLast(buffer);
    }

    @Override
    public void close() throws IOException {
      while (!buffers.isEmpty()) {
        buffers.removeFirst().close();
      }
    }
  }

  @Override
  public boolean supportsRandomAccess() {
    return false;
  }
}
