package io.tensorckpt.source;

import io.tensorckpt.io.RangeSink;
import io.tensorckpt.io.ReadSession;
import java.io.IOException;
import java.io.Serializable;
import java.nio.ByteBuffer;
import java.util.List;

/**
 * Content that follows a small header. The header is parsed on first read, because during planning
 * each header would cost a remote request.
 */
public record HeaderPrefixedSource(ByteSource container, Opener opener, long length)
    implements ByteSource {
  private static final int MAX_HEADER_BYTES = 4 << 10;

  public interface Opener extends Serializable {
    /** Parses the header in {@code container} and returns the content, of {@code length} bytes. */
    ByteSource open(ReadSession session, ByteSource container, long length) throws IOException;

    /** Returns whether the content has a CRC that a full read verifies. */
    default boolean isChecksummed() {
      return false;
    }
  }

  private record Opened(ByteSource content) implements ReadSession.CachedState {}

  @Override
  public void read(ReadSession session, long position, ByteBuffer destination) throws IOException {
    getContent(session).read(session, position, destination);
  }

  /** Returns {@code bytes} with its header already parsed, to avoid a cache lookup on each read. */
  public static ByteSource resolveHeader(ReadSession session, ByteSource bytes) throws IOException {
    if (bytes instanceof SlicedSource slice) {
      return resolveHeader(session, slice.source()).slice(slice.offset(), slice.length());
    }
    return bytes instanceof HeaderPrefixedSource prefixed ? prefixed.getContent(session) : bytes;
  }

  private ByteSource getContent(ReadSession session) throws IOException {
    return session.getOrOpen(this, () -> new Opened(opener.open(session, container, length)))
        .content;
  }

  @Override
  public List<ByteSource> sources() {
    return List.of(container);
  }

  @Override
  public void collectFileRanges(long position, long count, RangeSink sink) {
    if (opener.isChecksummed()) {
      sink.acceptArchiveEntry(this, count);
    }
    long headerBytes = Math.max(0, Math.min(MAX_HEADER_BYTES, container.length() - length));
    long end = Math.min(container.length(), position + count + headerBytes);
    long start = position <= MAX_HEADER_BYTES ? 0 : Math.min(position, end);
    if (start > 0) {
      container.collectFileRanges(0, Math.min(start, MAX_HEADER_BYTES), sink);
    }
    container.collectFileRanges(start, end - start, sink);
  }
}
