package io.tensorckpt.io;

import static io.tensorckpt.io.DecodedBlockCache.BLOCK_BYTES;

import io.tensorckpt.tensor.InvalidDataException;
import java.io.EOFException;
import java.io.IOException;
import java.io.InputStream;
import java.nio.ByteBuffer;
import java.util.ArrayDeque;
import java.util.Arrays;
import java.util.Deque;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Future;
import java.util.concurrent.FutureTask;
import java.util.function.LongConsumer;
import org.jspecify.annotations.Nullable;

/**
 * One pass over a compressed member, which another thread decodes ahead. Besides this stream, the
 * reads of {@link #getSession} advance the pass, and may go back by a few megabytes.
 */
public final class PipelinedStream extends InputStream {
  /** Covers what a header's parser reads beyond the header. */
  private static final int HISTORY_BLOCKS = 20;

  /** Keeps the decoder busy while the reader loads classes or waits for the compiler. */
  private static final int MAX_PENDING_BLOCKS =
      (int) Math.max(4, Math.min(128, Runtime.getRuntime().maxMemory() / 256 / BLOCK_BYTES));

  /** A shorter stream is decoded on the reading thread. */
  private static final int MIN_PIPELINED_BYTES = 1 << 20;

  /** A member of at most this length is cached whole. */
  private static final int MAX_CACHED_MEMBER_BYTES = 4 << 20;

  private final ArchiveMember member;
  private final InputStream decoder;
  private final ReadSession session;
  private final @Nullable ExecutorService pool;

  /** The decoded length of each block from {@link #blockCount} on. */
  private final Deque<Future<Integer>> pendingBlocks = new ArrayDeque<>();

  /** Block i is at index i modulo the length. */
  private final byte[][] ring = new byte[HISTORY_BLOCKS + MAX_PENDING_BLOCKS][];

  private volatile boolean isStopped;
  private LongConsumer growthListener = count -> {};
  private long blockCount;
  private long decodedBytes;
  private long cachedEnd;
  private long position;

  /**
   * @param input reads the compressed bytes; the caller must not use it until this is closed
   */
  public PipelinedStream(ArchiveMember member, ReadSession input) throws IOException {
    this.member = member;
    decoder = new InflatingStream(input, member);
    FileAccess access = input.getAccess();
    pool = member.range().length() < MIN_PIPELINED_BYTES ? null : access.threads().createPool(1);
    session = new ReadSession(access);
    session.<DecodedReader>getOrOpen(
        member, () -> (offset, destination, length) -> readAt(offset, destination));
  }

  public ReadSession getSession() {
    return session;
  }

  /** Passes the length of each block to {@code listener}, which may throw to end the pass. */
  public void setGrowthListener(LongConsumer listener) {
    growthListener = listener;
    listener.accept(decodedBytes);
  }

  /** Returns at most the first {@code maxCount} bytes, which must be within one block. */
  public byte[] peekBytes(int maxCount) throws IOException {
    advanceTo(0);
    return Arrays.copyOf(ring[0], (int) Math.min(maxCount, decodedBytes));
  }

  /** Decodes the rest of the stream, which verifies its CRC, and returns its length. */
  public long skipToEnd() throws IOException {
    advanceTo(Long.MAX_VALUE);
    return decodedBytes;
  }

  /** Caches the bytes around the start of a file, and all of it if it is small. */
  public void cacheBoundary(long offset, long length) {
    cachedEnd = offset + (length <= MAX_CACHED_MEMBER_BYTES ? length : BLOCK_BYTES);
    long first = Math.max(offset / BLOCK_BYTES - 1, Math.max(0, blockCount - HISTORY_BLOCKS));
    for (long index = first; index < blockCount; index++) {
      cacheBlock(DecodedBlockCache.HEADERS, index);
    }
  }

  private void cacheBlock(DecodedBlockCache cache, long index) {
    int length = (int) Math.min(BLOCK_BYTES, decodedBytes - index * BLOCK_BYTES);
    cache.putBlock(member, index, ring[(int) (index % ring.length)], length);
  }

  @Override
  public int read() throws IOException {
    byte[] next = new byte[1];
    return read(next, 0, 1) < 0 ? -1 : next[0] & 0xFF;
  }

  @Override
  public int read(byte[] destination, int offset, int maxCount) throws IOException {
    int count = (int) skip(Math.min(maxCount, BLOCK_BYTES));
    readAt(position - count, ByteBuffer.wrap(destination, offset, count));
    return count == 0 && maxCount > 0 ? -1 : count;
  }

  @Override
  public long skip(long maxCount) throws IOException {
    long count =
        maxCount > 0 && advanceTo(position) ? Math.min(maxCount, decodedBytes - position) : 0;
    position += count;
    return count;
  }

  private void readAt(long start, ByteBuffer destination) throws IOException {
    for (long offset = start; destination.hasRemaining(); ) {
      if (!advanceTo(offset)) {
        throw new EOFException();
      }
      long index = offset / BLOCK_BYTES;
      if (index < blockCount - HISTORY_BLOCKS) {
        throw InvalidDataException.unsupported("offset %d precedes the decoded window", offset);
      }
      int from = (int) (offset % BLOCK_BYTES);
      int count =
          (int)
              Math.min(
                  Math.min(destination.remaining(), BLOCK_BYTES - from), decodedBytes - offset);
      destination.put(ring[(int) (index % ring.length)], from, count);
      offset += count;
    }
  }

  /** Receives the blocks up to the byte at {@code offset}. Returns false if there is none. */
  private boolean advanceTo(long offset) throws IOException {
    while (offset >= decodedBytes && decodedBytes == blockCount * BLOCK_BYTES) {
      while (pendingBlocks.size() < (pool == null ? 1 : MAX_PENDING_BLOCKS)) {
        submitBlock((int) ((blockCount + pendingBlocks.size()) % ring.length));
      }
      // A block that failed stays in the queue, so that every later read fails too.
      int length = Threads.await(pendingBlocks.element());
      growthListener.accept(length);
      decodedBytes += length;
      pendingBlocks.remove();
      long index = blockCount++;
      if (index * BLOCK_BYTES < cachedEnd) {
        cacheBlock(DecodedBlockCache.HEADERS, index);
      }
      if (!member.range().file().isLocal()) {
        cacheBlock(DecodedBlockCache.REMOTE, index);
      }
    }
    return offset < decodedBytes;
  }

  private void submitBlock(int slot) {
    FutureTask<Integer> task = new FutureTask<>(() -> isStopped ? 0 : decodeBlock(slot));
    pendingBlocks.add(task);
    if (pool == null) {
      task.run();
    } else {
      pool.execute(task);
    }
  }

  private int decodeBlock(int slot) throws IOException {
    int length = 0;
    try {
      ring[slot] = ring[slot] == null ? new byte[BLOCK_BYTES] : ring[slot];
      length = decoder.readNBytes(ring[slot], 0, BLOCK_BYTES);
      return length;
    } finally {
      if (length < BLOCK_BYTES) {
        isStopped = true;
      }
    }
  }

  /** Waits for the decoding thread to release the input session. */
  @Override
  public void close() throws IOException {
    isStopped = true;
    try (session) {
      cacheBoundary(decodedBytes, 0);
      if (pool != null) {
        Future<?> idle = pool.submit(() -> {});
        pool.shutdown();
        Threads.await(idle);
      }
    }
  }
}
