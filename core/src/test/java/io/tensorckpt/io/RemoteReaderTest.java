package io.tensorckpt.io;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.io.IOException;
import java.io.InterruptedIOException;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Random;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.LockSupport;
import java.util.function.BooleanSupplier;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;

/** Tests read-ahead and the reuse of its buffers on an in-memory store, with small blocks. */
@Timeout(60)
class RemoteReaderTest {
  private static final int BLOCK_BYTES = 128 << 10;
  private static final int FILE_BYTES = 6 << 20;
  private static final int LIMIT_BYTES = 16 * BLOCK_BYTES;
  private static final List<byte[]> CONTENTS =
      IntStream.range(0, 3).mapToObj(RemoteReaderTest::createContent).toList();

  private final ReadAhead.SharedState shared = new ReadAhead.SharedState(LIMIT_BYTES, BLOCK_BYTES);
  private final List<byte[]> destinations = new CopyOnWriteArrayList<>();

  @Test
  void matchesPlainReadsUnderFailuresAndCancellation() throws IOException {
    Set<byte[]> inUse = ConcurrentHashMap.newKeySet();
    AtomicLong conflictCount = new AtomicLong();
    AtomicLong failureCount = new AtomicLong();
    BlockFetch.Fetcher fetcher =
        (range, destination) -> {
          if (!inUse.add(destination)) {
            conflictCount.incrementAndGet();
          }
          Random random = new Random(31 * range.offset() + range.length());
          Arrays.fill(destination, (byte) 0);
          LockSupport.parkNanos(random.nextInt(500_000));
          if (random.nextInt(20) == 0) {
            // The array stays in use, as if the client's own thread still wrote to it.
            failureCount.incrementAndGet();
            throw new IOException("injected");
          }
          fetchRange(range, destination);
          inUse.remove(destination);
        };
    List<Integer> seeds = IntStream.range(0, 60).boxed().toList();
    Threads.WITHOUT_CONTEXT.forEach(3, seeds, seed -> readRandomly(new Random(seed), fetcher));

    waitUntil(() -> shared.buffers().getAvailableBytes() == LIMIT_BYTES);
    assertThat(shared.windowCount()).hasValue(0);
    assertThat(conflictCount).hasValue(0);
    assertThat(failureCount).hasPositiveValue();
    assertThat(Set.copyOf(destinations)).hasSizeLessThan(destinations.size());
  }

  @Test
  void reusesBuffersWithinLimit() throws IOException {
    for (int index = 0; index < CONTENTS.size(); index++) {
      RemoteReader reader = createReader(this::fetchRange);
      reader.prefetch(getFile(index).toRange());
      for (int position = 0; position < FILE_BYTES; position += BLOCK_BYTES / 2) {
        assertRead(reader, index, position, BLOCK_BYTES / 2);
        assertThat(shared.buffers().getAvailableBytes()).isNotNegative();
      }
      assertThat(reader.getBytesFetched()).isEqualTo(FILE_BYTES);
      reader.close();
    }
    long allocatedBytes = Set.copyOf(destinations).stream().mapToLong(array -> array.length).sum();
    assertThat(allocatedBytes).isLessThan(CONTENTS.size() * FILE_BYTES / 2);
  }

  @Test
  void keepsBufferOfCancelledFetchUntilItReturns() throws IOException {
    Semaphore responses = new Semaphore(0);
    RemoteReader cancelled =
        createReader((range, destination) -> {
          destinations.add(destination);
          responses.acquireUninterruptibly();
          Arrays.fill(destination, (byte) 0);
        });
    cancelled.prefetch(new FileRange(getFile(0), 0, BLOCK_BYTES));
    readInterrupted(cancelled, 0, 0);
    waitUntil(() -> destinations.size() == 1);
    cancelled.close();
    assertThat(shared.buffers().getAvailableBytes()).isEqualTo(LIMIT_BYTES - BLOCK_BYTES);

    RemoteReader reader = createReader(this::fetchRange);
    reader.prefetch(new FileRange(getFile(1), 0, BLOCK_BYTES));
    assertRead(reader, 1, 0, 100);
    responses.release();
    waitUntil(() -> shared.buffers().getAvailableBytes() == LIMIT_BYTES - BLOCK_BYTES);
    assertRead(reader, 1, 100, BLOCK_BYTES - 100);

    assertRead(reader, 2, 0, BLOCK_BYTES);
    assertThat(destinations.get(2)).isSameAs(destinations.get(0));
    reader.close();
  }

  @Test
  void readsHeaderFromBlockOfSignature() throws IOException {
    RemoteReader reader = createReader(this::fetchRange);
    assertRead(reader, 0, 0, 8);
    reader.prefetch(new FileRange(getFile(0), 8, 4000));
    assertRead(reader, 0, 8, 4000);
    assertThat(destinations).hasSize(1);
    reader.close();
  }

  @Test
  void rejectsReadOfDiscardedBlock() {
    FileRange range = new FileRange(getFile(0), 0, BLOCK_BYTES);
    BlockFetch block =
        new BlockFetch(range, shared.buffers().acquire(BLOCK_BYTES, BLOCK_BYTES), this::fetchRange);
    block.start(Runnable::run);
    block.discard();
    assertThatThrownBy(() -> block.copyTo(0, ByteBuffer.allocate(1)))
        .isInstanceOf(InterruptedIOException.class);
  }

  @Test
  void dropsOldestIdleBuffersBeyondLimit() {
    BufferPool pool = new BufferPool(3 * BLOCK_BYTES);
    List<BufferPool.Lease> leases =
        List.of(pool.acquire(BLOCK_BYTES, BLOCK_BYTES), pool.acquire(BLOCK_BYTES, BLOCK_BYTES));
    List<byte[]> arrays = leases.stream().map(BufferPool.Lease::getArray).toList();
    leases.forEach(lease -> lease.release(true));
    assertThat(pool.acquire(2 * BLOCK_BYTES, 2 * BLOCK_BYTES).capacity).isEqualTo(2 * BLOCK_BYTES);
    assertThat(pool.acquire(BLOCK_BYTES, BLOCK_BYTES).getArray()).isSameAs(arrays.get(1));
    assertThat(pool.acquire(BLOCK_BYTES, BLOCK_BYTES).getArray()).isNotSameAs(arrays.get(0));
  }

  /** Queues random ranges, and reads them in order, with skips, rereads and interrupts. */
  private void readRandomly(Random random, BlockFetch.Fetcher fetcher) throws IOException {
    RemoteReader reader = createReader(fetcher);
    List<FileRange> ranges = new ArrayList<>();
    for (int i = 0; i < 8; i++) {
      int length = 1 + random.nextInt(random.nextBoolean() ? 1000 : FILE_BYTES / 3);
      ranges.add(
          new FileRange(
              getFile(random.nextInt(CONTENTS.size())),
              random.nextInt(FILE_BYTES - length),
              length));
      reader.prefetch(ranges.get(i));
    }
    Collections.swap(ranges, random.nextInt(ranges.size()), random.nextInt(ranges.size()));
    for (FileRange range : ranges.subList(0, 1 + random.nextInt(ranges.size()))) {
      int index = Integer.parseInt(range.file().name());
      for (int position = (int) range.offset(); position < range.end(); ) {
        int length = 1 + random.nextInt((int) Math.min(2 * BLOCK_BYTES, range.end() - position));
        try {
          switch (random.nextInt(10)) {
            case 0 -> readInterrupted(reader, index, position);
            case 1 -> assertRead(reader, index, random.nextInt(FILE_BYTES - length), length);
            default -> assertRead(reader, index, position, length);
          }
        } catch (IOException e) {
          assertThat(e).hasMessage("injected");
        }
        position += length;
      }
    }
    reader.close();
  }

  /** Starts a read on an interrupted thread. It succeeds only if its block has already arrived. */
  private static void readInterrupted(RemoteReader reader, int index, int position)
      throws IOException {
    Thread.currentThread().interrupt();
    try {
      assertRead(reader, index, position, 1);
    } catch (InterruptedIOException e) {
      assertThat(e).hasMessage("cancelled");
    } finally {
      assertThat(Thread.interrupted()).isTrue();
    }
  }

  private static void assertRead(RemoteReader reader, int index, int position, int length)
      throws IOException {
    ByteBuffer actual = ByteBuffer.allocate(length);
    reader.read(getFile(index), position, actual);
    assertThat(actual.flip().mismatch(ByteBuffer.wrap(CONTENTS.get(index), position, length)))
        .isEqualTo(-1);
  }

  private RemoteReader createReader(BlockFetch.Fetcher fetcher) {
    return new RemoteReader(fetcher, Threads.WITHOUT_CONTEXT, shared);
  }

  private void fetchRange(FileRange range, byte[] destination) {
    destinations.add(destination);
    byte[] content = CONTENTS.get(Integer.parseInt(range.file().name()));
    System.arraycopy(content, (int) range.offset(), destination, 0, (int) range.length());
  }

  private static StoredFile getFile(int index) {
    return new StoredFile("memory://store/" + index, FILE_BYTES, 0, "", null);
  }

  private static byte[] createContent(int seed) {
    byte[] content = new byte[FILE_BYTES];
    new Random(seed).nextBytes(content);
    return content;
  }

  private static void waitUntil(BooleanSupplier condition) {
    while (!condition.getAsBoolean()) {
      assertThat(Thread.currentThread().isInterrupted()).as("timed out").isFalse();
      LockSupport.parkNanos(1_000_000);
    }
  }
}
