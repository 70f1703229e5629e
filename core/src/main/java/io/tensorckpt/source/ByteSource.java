package io.tensorckpt.source;

import io.tensorckpt.io.ArchiveMember;
import io.tensorckpt.io.RangeSink;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.IOException;
import java.io.Serializable;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * A lazy sequence of bytes, any range of which can be read in bounded memory. Sources compose: for
 * example, a transposed view of a byte-swapped, inflated range of a file.
 *
 * <p>Implementations are immutable and serializable. They describe where the bytes are, and own no
 * resources: open files and buffers belong to the {@link ReadSession}, which the caller closes.
 * Several threads may read one source, each with its own session. Only the methods that take a
 * session perform I/O.
 */
public interface ByteSource extends Serializable {
  /** Returns the entire content of {@code file}. */
  static ByteSource of(StoredFile file) {
    ByteSource content = new FileSource(file, 0, file.length());
    ArchiveMember member = file.member();
    // A compressed member verifies its own CRC.
    return member == null || member.isCompressed()
        ? content
        : ChecksummedSource.of(content, member.crc(), null);
  }

  /** Returns the length in bytes. */
  long length();

  /**
   * Fills a buffer, ignoring its byte order. The range must lie within this source.
   *
   * @param session the calling thread's session
   * @param position the offset of the first byte to read
   * @param destination is filled from its position to its limit, and its position is advanced
   * @throws IOException if I/O fails
   * @throws InvalidDataException if the stored data is invalid
   * @throws io.tensorckpt.io.FileReadException if a file is unreadable or corrupt, or has changed
   */
  void read(ReadSession session, long position, ByteBuffer destination) throws IOException;

  /** Like {@link #toArray}, but returns a little-endian heap buffer. */
  default ByteBuffer read(ReadSession session, long position, int count) throws IOException {
    return ByteBuffer.wrap(toArray(session, position, count)).order(ByteOrder.LITTLE_ENDIAN);
  }

  /**
   * Reads and discards all bytes, which verifies any checksum.
   *
   * @param session the calling thread's session
   * @throws IOException if I/O fails
   */
  default void readAndDiscard(ReadSession session) throws IOException {
    ByteWindow window = new ByteWindow(this, session);
    for (long cursor = 0; cursor < length(); cursor += ByteWindow.CAPACITY) {
      window.fetch(cursor, 1);
    }
  }

  /** Returns whether all underlying files are on the local disk. */
  default boolean isLocal() {
    return sources().stream().allMatch(ByteSource::isLocal);
  }

  /** Returns the path of the first underlying file for error messages, or "" if there is none. */
  default String getFirstFilePath() {
    return sources().isEmpty() ? "" : sources().get(0).getFirstFilePath();
  }

  /** Returns the sources that this one reads directly, or an empty list for a leaf. */
  List<ByteSource> sources();

  /**
   * Reports the file ranges that a read will need, for prefetching and task placement. The default
   * reports the whole of each underlying source.
   *
   * @param position the offset of the read
   * @param count the length of the read in bytes
   * @param sink receives the ranges in read order
   */
  default void collectFileRanges(long position, long count, RangeSink sink) {
    for (ByteSource source : sources()) {
      source.collectFileRanges(0, source.length(), sink);
    }
  }

  /**
   * Finds an underlying source that can only be read from its start, such as a compressed stream.
   *
   * @return that source, or null if there is none; sources that return equal values should be read
   *     by one task, in order
   */
  default @Nullable ByteSource findSequentialSource() {
    for (ByteSource source : sources()) {
      ByteSource stream = source.findSequentialSource();
      if (stream != null) {
        return stream;
      }
    }
    return null;
  }

  /** Returns whether reading at arbitrary offsets costs no more than reading sequentially. */
  default boolean supportsRandomAccess() {
    return sources().stream().allMatch(ByteSource::supportsRandomAccess);
  }

  /**
   * Returns the same elements in the order that is cheapest to read, for order-independent work.
   */
  default ByteSource toUnordered() {
    return this;
  }

  /**
   * Returns a view of a range.
   *
   * @param offset the start of the range
   * @param count the length of the range in bytes
   * @return a source of length {@code count}
   * @throws InvalidDataException if the range is out of bounds
   */
  default ByteSource slice(long offset, long count) {
    checkRange(offset, count);
    return offset == 0 && count == length() ? this : new SlicedSource(this, offset, count);
  }

  /**
   * Splits a range into consecutive slices.
   *
   * @param offset the start of the range
   * @param count the length of the range in bytes
   * @param chunkBytes the length of each slice, which must be positive; the last may be shorter
   * @return the slices, in order
   * @throws InvalidDataException if the range is out of bounds
   */
  default List<ByteSource> split(long offset, long count, long chunkBytes) {
    List<ByteSource> chunks = new ArrayList<>();
    for (long processed = 0; processed < count; processed += chunkBytes) {
      chunks.add(slice(offset + processed, Math.min(chunkBytes, count - processed)));
    }
    return chunks;
  }

  /**
   * Checks that a range lies within this source.
   *
   * @param offset the start of the range
   * @param count the length of the range in bytes
   * @throws InvalidDataException if it does not; the message reports a truncated file
   */
  default void checkRange(long offset, long count) {
    if (offset < 0 || count < 0 || count > length() - offset) {
      throw new InvalidDataException(
          "the file is truncated or damaged: %d bytes are needed at offset %d, but there are %d in"
              + " all",
          count, offset, length());
    }
  }

  /**
   * Reads a range into a new array.
   *
   * @param session the calling thread's session
   * @param position the offset of the first byte to read
   * @param count the number of bytes to read
   * @return an array of length {@code count}, which the caller owns
   * @throws IOException if I/O fails
   * @throws InvalidDataException if the range is out of bounds or the stored data is invalid
   */
  default byte[] toArray(ReadSession session, long position, int count) throws IOException {
    checkRange(position, count);
    byte[] part = new byte[count];
    read(session, position, ByteBuffer.wrap(part));
    return part;
  }
}
