package io.tensorckpt.source.strided;

import io.tensorckpt.io.RangeSink;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.source.ByteSource;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import org.jspecify.annotations.Nullable;

/**
 * Adjacent chunks of a transposed tensor. One chunk would use only a few bytes of each stored row,
 * so the group goes to one task, which materializes the chunks together, each in its own array.
 *
 * @param chunkBytes a multiple of the outermost stride of {@code rows}
 */
record ChunkGroup(StridedSource rows, int chunkBytes) implements ByteSource {
  static final int MAX_BYTES = 128 << 20;

  /** Smaller chunks are faster to copy out of a tile than to fill individually. */
  private static final int MIN_PAGE_BYTES = 1 << 20;

  @Override
  public long length() {
    return rows.length();
  }

  @Override
  public void read(ReadSession session, long position, ByteBuffer destination) throws IOException {
    rows.read(session, position, destination);
  }

  @Override
  public byte[] toArray(ReadSession session, long position, int count) throws IOException {
    boolean isWholeChunk =
        position % chunkBytes == 0 && count == Math.min(chunkBytes, length() - position);
    if (!isWholeChunk || chunkBytes < MIN_PAGE_BYTES || rows.findSequentialSource() != null) {
      return rows.toArray(session, position, count);
    }
    ChunkCache cache = session.getOrOpen(ChunkCache.class, ChunkCache::new);
    if (!equals(cache.owner) || !cache.chunks.containsKey(position)) {
      cache.chunks.clear();
      cache.owner = this;
      // A scan reads one tensor at a time, so it can use the memory budget of a diff's two tiles.
      long batchBytes = Math.max(1, 2L * TiledSource.LARGE_TILE_BYTES / chunkBytes) * chunkBytes;
      byte[][] pages =
          rows.materialize(
              session, position, Math.min(batchBytes, length() - position), chunkBytes);
      for (int i = 0; i < pages.length; i++) {
        cache.chunks.put(position + (long) i * chunkBytes, pages[i]);
      }
    }
    return Objects.requireNonNull(cache.chunks.remove(position));
  }

  @Override
  public List<ByteSource> sources() {
    return List.of(rows);
  }

  @Override
  public void collectFileRanges(long position, long count, RangeSink sink) {
    rows.collectFileRanges(position, count, sink);
  }

  @Override
  public ByteSource findSequentialSource() {
    return this;
  }

  /** Materialized chunks that have not been returned yet, keyed by position. */
  private static final class ChunkCache implements ReadSession.CachedState {
    final Map<Long, byte[]> chunks = new HashMap<>();
    @Nullable ChunkGroup owner;
  }
}
