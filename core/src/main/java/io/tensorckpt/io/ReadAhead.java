package io.tensorckpt.io;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.atomic.AtomicInteger;
import org.jspecify.annotations.Nullable;

/**
 * Prefetches queued ranges of remote files. Nearby ranges are merged and long ones are split into
 * blocks, of which a bounded window is in memory. Fetching starts at the first read.
 */
final class ReadAhead {
  /**
   * The state that windows share. They divide the pool's limit equally, but each may always hold
   * two minimum-size blocks.
   */
  record SharedState(BufferPool buffers, BlockSizer sizer, AtomicInteger windowCount) {
    static final SharedState GLOBAL =
        new SharedState(Runtime.getRuntime().maxMemory() / 4, 4 << 20);

    SharedState(long limitBytes, long minBlockBytes) {
      this(new BufferPool(limitBytes), new BlockSizer(minBlockBytes), new AtomicInteger());
    }
  }

  private final BlockFetch.Fetcher fetcher;
  private final Threads threads;
  private final BufferPool buffers;
  private final BlockSizer sizer;
  private final AtomicInteger windowCount;
  private final Deque<FileRange> pendingRanges = new ArrayDeque<>();
  private final List<BlockFetch> window = new ArrayList<>();
  private long pendingBytes;
  private long longestRangeBytes;
  private boolean isFirstRangeSplit;
  private long windowBytes;
  private long bytesFetched;
  private @Nullable ExecutorService fetchPool;

  ReadAhead(BlockFetch.Fetcher fetcher, Threads threads, SharedState shared) {
    this.fetcher = fetcher;
    this.threads = threads;
    this.buffers = shared.buffers();
    this.sizer = shared.sizer();
    this.windowCount = shared.windowCount();
  }

  void enqueue(FileRange range) {
    // Fetching a gap of up to this many bytes is faster than a separate request.
    long maxGapBytes = sizer.getMinBytes() / 4;
    FileRange last = pendingRanges.peekLast();
    if (last == null) {
      longestRangeBytes = 0;
    }
    if (last != null
        && last.file().equals(range.file())
        && range.offset() >= last.end()
        && range.offset() - last.end() <= maxGapBytes) {
      pendingRanges.removeLast();
      pendingRanges.add(new FileRange(last.file(), last.offset(), range.end() - last.offset()));
      pendingBytes += range.end() - last.end();
    } else if (range.length() > 0 && !range.equals(last)) {
      pendingRanges.add(range);
      pendingBytes += range.length();
    }
  }

  /**
   * Copies bytes of one block into {@code destination}. Returns false if {@code position} is not in
   * a queued range.
   */
  boolean read(StoredFile file, long position, ByteBuffer destination) throws IOException {
    int index = 0;
    while (index < window.size() && !window.get(index).range.contains(file, position)) {
      index++;
    }
    if (index == window.size()) {
      if (!skipTo(file, position)) {
        return false;
      }
      index = 0;
    }
    BlockFetch block = window.get(index);
    // Retain partly read blocks, since a reader may alternate between several ranges.
    for (; index > 0 && (window.get(0).isReadToEnd() || index > window.size() / 2); index--) {
      evictFirstBlock();
    }
    fillWindow();
    block.copyTo(position, destination);
    return true;
  }

  /** Returns whether one requested block contains all of {@code range}. */
  boolean contains(FileRange range) {
    return window.stream()
        .anyMatch(block ->
            block.range.contains(range.file(), range.offset()) && range.end() <= block.range.end());
  }

  boolean isEmpty() {
    return window.isEmpty() && pendingRanges.isEmpty();
  }

  long getBytesFetched() {
    return bytesFetched;
  }

  void clear() {
    pendingRanges.clear();
    pendingBytes = 0;
    isFirstRangeSplit = false;
    clearWindow();
  }

  void close() {
    clear();
    if (fetchPool != null) {
      fetchPool.shutdown();
      fetchPool = null;
    }
  }

  private boolean skipTo(StoredFile file, long position) {
    if (pendingRanges.stream().noneMatch(range -> range.contains(file, position))) {
      return false;
    }
    clearWindow();
    while (!pendingRanges.getFirst().contains(file, position)) {
      dequeue(pendingRanges.getFirst().length());
    }
    dequeue(position - pendingRanges.getFirst().offset());
    fillWindow();
    return true;
  }

  /** Removes and returns the first {@code length} bytes of the first pending range. */
  private FileRange dequeue(long length) {
    FileRange first = pendingRanges.removeFirst();
    if (length < first.length()) {
      pendingRanges.addFirst(
          new FileRange(first.file(), first.offset() + length, first.length() - length));
    }
    pendingBytes -= length;
    return new FileRange(first.file(), first.offset(), length);
  }

  private void fillWindow() {
    while (!pendingRanges.isEmpty() && window.size() < BlockSizer.MAX_BLOCKS) {
      FileRange next = pendingRanges.getFirst();
      longestRangeBytes = Math.max(longestRangeBytes, next.length());
      long shareBytes = buffers.getLimitBytes() / Math.max(2, countWindows());
      BlockSizer.Sizes sizes =
          sizer.chooseSizes(next.file(), longestRangeBytes, pendingBytes, shareBytes);
      long length = Math.min(next.length(), sizes.blockBytes());
      long availableBytes = getAvailableBytes(sizes.windowBytes());
      if (length > availableBytes) {
        if (windowBytes >= 2 * sizer.getMinBytes()) {
          return;
        }
        length = Math.min(length, sizer.getMinBytes());
      }
      // Oversized buffers must not leave the window with too few concurrent requests.
      long maxCapacity =
          isFirstRangeSplit
              ? Math.max(
                  sizes.blockBytes(), Math.min(2 * length, shareBytes / BlockSizer.MAX_BLOCKS))
              : length + length / 4;
      isFirstRangeSplit = length < next.length();
      startFetch(dequeue(length), Math.max(length, Math.min(maxCapacity, availableBytes)));
    }
  }

  /** Returns the number of windows that hold blocks, counting this one even if it is empty. */
  private int countWindows() {
    return windowCount.get() + (window.isEmpty() ? 1 : 0);
  }

  private long getAvailableBytes(long maxWindowBytes) {
    long windowLimit = Math.min(buffers.getLimitBytes() / countWindows(), maxWindowBytes);
    return Math.min(buffers.getAvailableBytes(), windowLimit - windowBytes);
  }

  private void startFetch(FileRange range, long maxCapacity) {
    if (fetchPool == null) {
      fetchPool = threads.createCachedPool();
    }
    BlockFetch block =
        new BlockFetch(range, buffers.acquire((int) range.length(), maxCapacity), this::fetchRange);
    block.start(fetchPool);
    if (window.isEmpty()) {
      windowCount.incrementAndGet();
    }
    window.add(block);
    windowBytes += block.getCapacity();
    bytesFetched += range.length();
  }

  private void fetchRange(FileRange range, byte[] destination) throws IOException {
    long startNanos = System.nanoTime();
    fetcher.fetchRange(range, destination);
    sizer.recordRequest(range, System.nanoTime() - startNanos);
  }

  private void clearWindow() {
    while (!window.isEmpty()) {
      evictFirstBlock();
    }
  }

  private void evictFirstBlock() {
    BlockFetch block = window.remove(0);
    block.discard();
    windowBytes -= block.getCapacity();
    if (window.isEmpty()) {
      windowCount.decrementAndGet();
    }
  }
}
