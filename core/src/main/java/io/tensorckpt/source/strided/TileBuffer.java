package io.tensorckpt.source.strided;

import io.tensorckpt.io.ReadSession;
import java.io.Closeable;
import java.io.IOException;
import java.nio.ByteBuffer;
import org.jspecify.annotations.Nullable;

/** The current tile of a {@link TiledSource}, and the scratch state for filling the next one. */
final class TileBuffer implements Closeable {
  final StridedCopy stridedCopy = new StridedCopy();
  final SpillFile spill = new SpillFile();
  @Nullable TiledSource owner;
  boolean finished;

  private byte[] bytes = {};
  private long start;
  private int length;

  /** Copies from {@code position} until the tile ends or {@code destination} is full. */
  void copy(ReadSession session, TiledSource source, long position, ByteBuffer destination)
      throws IOException {
    if (position < start || position - start >= length) {
      Tile tile = source.getTileAt(position);
      start = tile.start();
      length = (int) tile.length();
      if (bytes.length < length) {
        bytes = new byte[length];
      }
      source.fillTile(session, tile, this, PagedBuffer.of(bytes));
    }
    int from = (int) (position - start);
    destination.put(bytes, from, Math.min(destination.remaining(), length - from));
  }

  /** Invalidates the content, but keeps the array for reuse. */
  @Override
  public void close() throws IOException {
    length = 0;
    spill.close();
  }
}
