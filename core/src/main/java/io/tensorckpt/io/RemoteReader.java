package io.tensorckpt.io;

import java.io.IOException;
import java.nio.ByteBuffer;
import org.jspecify.annotations.Nullable;

/** Reads remote files for one session: from prefetched ranges, or else on demand. */
final class RemoteReader {
  /** The minimum size of a request; smaller ones are no faster. */
  private static final int MIN_REQUEST_BYTES = 64 << 10;

  private final ReadAhead planned;
  private final ReadAhead unplanned;
  private @Nullable FileRange lastUnplanned;

  RemoteReader(BlockFetch.Fetcher fetcher, Threads threads, ReadAhead.SharedState shared) {
    this.planned = new ReadAhead(fetcher, threads, shared);
    this.unplanned = new ReadAhead(fetcher, threads, shared);
  }

  void prefetch(FileRange range) {
    // A header usually lies within the block that was fetched for the file's signature.
    if (!planned.isEmpty() || !unplanned.contains(range)) {
      planned.enqueue(range);
    }
  }

  /** Fills {@code destination} from {@code position} of {@code file}. */
  void read(StoredFile file, long position, ByteBuffer destination) throws IOException {
    long start = position - destination.position();
    while (destination.hasRemaining()) {
      long cursor = start + destination.position();
      if (!planned.read(file, cursor, destination) && !unplanned.read(file, cursor, destination)) {
        // Sequential reads tend to continue, so double the request size each time.
        FileRange last = lastUnplanned;
        long requestBytes =
            last != null && last.end() == cursor && last.file().equals(file)
                ? 2 * last.length()
                : MIN_REQUEST_BYTES;
        long length =
            Math.min(Math.max(destination.remaining(), requestBytes), file.length() - cursor);
        lastUnplanned = new FileRange(file, cursor, length);
        unplanned.clear();
        unplanned.enqueue(lastUnplanned);
      }
    }
  }

  long getBytesFetched() {
    return planned.getBytesFetched() + unplanned.getBytesFetched();
  }

  void close() {
    planned.close();
    unplanned.close();
  }
}
