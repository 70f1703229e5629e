package io.tensorckpt.io;

import java.lang.ref.SoftReference;
import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/**
 * Blocks of compressed streams that a listing has decoded, and that the query may read again. The
 * oldest block is evicted first, and the garbage collector may discard any. Thread-safe.
 */
final class DecodedBlockCache {
  static final int BLOCK_BYTES = 256 << 10;

  private static final long HEAP_BYTES = Runtime.getRuntime().maxMemory();

  /** Sidecars, and the ends of larger members, which hold their headers. */
  static final DecodedBlockCache HEADERS =
      new DecodedBlockCache(Math.min(64 << 20, HEAP_BYTES / 16));

  /** The blocks that would otherwise be downloaded again. */
  static final DecodedBlockCache REMOTE = new DecodedBlockCache(HEAP_BYTES / 4);

  private record Key(ArchiveMember stream, long blockIndex) {}

  private final long maxBlockCount;
  private final Map<Key, SoftReference<byte[]>> blocks = new LinkedHashMap<>();

  private DecodedBlockCache(long maxBytes) {
    maxBlockCount = maxBytes / BLOCK_BYTES;
  }

  /** Returns the block from either cache, or null. It must not be modified. */
  static byte @Nullable [] findBlock(ArchiveMember stream, long blockIndex) {
    Key key = new Key(stream, blockIndex);
    byte[] block = HEADERS.getBlock(key);
    return block == null ? REMOTE.getBlock(key) : block;
  }

  private synchronized byte @Nullable [] getBlock(Key key) {
    SoftReference<byte[]> block = blocks.get(key);
    return block == null ? null : block.get();
  }

  /** Stores a copy of the first {@code length} bytes of {@code block}. */
  synchronized void putBlock(ArchiveMember stream, long blockIndex, byte[] block, int length) {
    blocks.computeIfAbsent(
        new Key(stream, blockIndex), key -> new SoftReference<>(Arrays.copyOf(block, length)));
    if (blocks.size() > maxBlockCount) {
      blocks.remove(blocks.keySet().iterator().next());
    }
  }
}
