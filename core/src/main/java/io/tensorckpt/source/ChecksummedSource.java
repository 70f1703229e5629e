package io.tensorckpt.source;

import io.tensorckpt.io.Crc;
import io.tensorckpt.io.CrcAccumulator;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.RangeSink;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.List;
import java.util.function.Predicate;
import org.jspecify.annotations.Nullable;

/**
 * A source with a CRC, such as a stored zip entry. The CRC is verified once all bytes are read.
 *
 * @param crc the expected CRC, from the archive's directory
 * @param descriptor the zip data descriptor after the content, if no directory was read
 */
public record ChecksummedSource(
    ByteSource content, Crc algorithm, int crc, @Nullable ByteSource descriptor)
    implements ByteSource {
  /** A read that starts within this many bytes of the start also checksums the skipped header. */
  static final int MAX_HEADER_BYTES = 4 << 10;

  public static final int DESCRIPTOR_SIGNATURE = 0x08074b50;

  public static ByteSource of(ByteSource content, int crc, @Nullable ByteSource descriptor) {
    return crc == 0 && descriptor == null
        ? content
        : new ChecksummedSource(content, Crc.ZIP, crc, descriptor);
  }

  /** Reads the rest of each partly read entry that {@code filter} accepts, to verify its CRC. */
  public static void completeEntries(ReadSession session, Predicate<ByteSource> filter) {
    session
        .checksums()
        .forEachGap((key, offset, length) -> {
          ByteSource entry = (ByteSource) key;
          try {
            if (filter.test(entry)) {
              entry.slice(offset, length).readAndDiscard(session);
            }
          } catch (IOException | InvalidDataException e) {
            throw FileReadException.of(entry.getFirstFilePath(), e);
          }
        });
  }

  @Override
  public long length() {
    return content.length();
  }

  @Override
  public void read(ReadSession session, long position, ByteBuffer destination) throws IOException {
    CrcAccumulator.Entry entry =
        session.checksums().getOrCreateEntry(this, algorithm, getFirstFilePath(), length());
    if (entry.isEmpty() && position > 0 && position <= MAX_HEADER_BYTES) {
      entry.add(0, content.read(session, 0, (int) position));
    }
    int start = destination.position();
    content.read(session, position, destination);
    int count = destination.position() - start;
    if (position + count == length()) {
      entry.setExpectedCrc(
          descriptor == null ? crc : parseDescriptorCrc(descriptor.read(session, 0, Long.BYTES)));
    }
    entry.add(position, destination.slice(start, count));
  }

  private static int parseDescriptorCrc(ByteBuffer descriptor) {
    if (descriptor.getInt() != DESCRIPTOR_SIGNATURE) {
      throw new InvalidDataException(
          "the file is damaged: a zip member is not followed by a data descriptor");
    }
    return descriptor.getInt();
  }

  @Override
  public List<ByteSource> sources() {
    return List.of(content);
  }

  @Override
  public void collectFileRanges(long position, long count, RangeSink sink) {
    // A zip entry that is not a file is reported by the source that parses its local header.
    if (algorithm != Crc.ZIP
        || (content instanceof FileSource range && range.length() == range.file().length())) {
      sink.acceptArchiveEntry(this, count);
    }
    content.collectFileRanges(position, count, sink);
  }
}
