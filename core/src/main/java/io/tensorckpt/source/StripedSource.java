package io.tensorckpt.source;

import io.tensorckpt.io.RangeSink;
import io.tensorckpt.io.ReadSession;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * A flat tensor that is split evenly across ranks, at the same offset in each rank's stream. Its
 * memory use does not depend on the number of ranks.
 *
 * @param streams one stream for each rank; all tensors of a checkpoint share the list
 * @param length the length in bytes, excluding the padding on the last ranks
 */
public record StripedSource(List<ByteSource> streams, long offset, long partBytes, long length)
    implements ByteSource {
  /**
   * The buffer size across all streams. Short remote parts are fetched together with the following
   * tensors, to save requests.
   */
  private static final int WINDOW_BYTES = 32 << 20;

  public StripedSource {
    for (ByteSource stream : streams) {
      stream.checkRange(offset, partBytes);
    }
  }

  /** The same byte range of every stream. */
  private static final class Window implements ReadSession.CachedState {
    List<ByteSource> streams = List.of();
    byte[][] parts = {};
    long from;
    long to;
  }

  private int getWindowBytesPerStream() {
    return Math.max(1, WINDOW_BYTES / streams.size());
  }

  private boolean usesWindow() {
    return partBytes < getWindowBytesPerStream() && !streams.get(0).isLocal();
  }

  @Override
  public void read(ReadSession session, long position, ByteBuffer destination) throws IOException {
    Window window = usesWindow() ? loadWindow(session) : null;
    while (destination.hasRemaining()) {
      int rank = (int) (position / partBytes);
      long cursor = offset + position % partBytes;
      int count = (int) Math.min(destination.remaining(), offset + partBytes - cursor);
      if (window == null) {
        streams.get(rank).read(session, cursor, destination.slice(destination.position(), count));
        destination.position(destination.position() + count);
      } else {
        destination.put(window.parts[rank], (int) (cursor - window.from), count);
      }
      position += count;
    }
  }

  @SuppressWarnings("ReferenceEquality")
  private Window loadWindow(ReadSession session) throws IOException {
    Window window = session.getOrOpen(Window.class, Window::new);
    if (window.streams != streams || offset < window.from || offset + partBytes > window.to) {
      int count =
          (int)
              Math.min(
                  getWindowBytesPerStream(),
                  streams.stream().mapToLong(ByteSource::length).min().orElseThrow() - offset);
      ReadSession windowSession = session.forInput(Window.class);
      streams.forEach(stream -> stream.collectFileRanges(offset, count, windowSession));
      window.streams = List.of();
      window.parts = new byte[streams.size()][];
      for (int rank = 0; rank < streams.size(); rank++) {
        window.parts[rank] = streams.get(rank).toArray(windowSession, offset, count);
      }
      window.streams = streams;
      window.from = offset;
      window.to = offset + count;
    }
    return window;
  }

  @Override
  public void collectFileRanges(long position, long count, RangeSink sink) {
    RangeSink streamSink =
        usesWindow() ? PartiallyReadZipEntries.createEntrySink(sink::acceptArchiveEntry) : sink;
    for (long cursor = position; cursor < position + count; ) {
      long length = Math.min(position + count - cursor, partBytes - cursor % partBytes);
      streams
          .get((int) (cursor / partBytes))
          .collectFileRanges(offset + cursor % partBytes, length, streamSink);
      cursor += length;
    }
  }

  @Override
  public List<ByteSource> sources() {
    return streams;
  }

  @Override
  public boolean isLocal() {
    return streams.get(0).isLocal();
  }

  @Override
  public @Nullable ByteSource findSequentialSource() {
    return null;
  }

  @Override
  public boolean equals(Object other) {
    return other instanceof StripedSource that
        && offset == that.offset
        && length == that.length
        && streams.get(0).equals(that.streams.get(0));
  }

  @Override
  public int hashCode() {
    return Long.hashCode(offset);
  }

  @Override
  public boolean supportsRandomAccess() {
    return isLocal();
  }
}
