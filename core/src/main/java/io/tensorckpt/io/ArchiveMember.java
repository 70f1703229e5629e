package io.tensorckpt.io;

import java.io.IOException;
import java.io.Serializable;
import java.nio.ByteBuffer;
import java.util.UUID;
import java.util.concurrent.ThreadLocalRandom;
import org.jspecify.annotations.Nullable;

/**
 * The location of a file's content inside another file, which may itself be a member. A member of a
 * {@code .tar.gz} is a stored range of a gzip file's content.
 *
 * @param range the stored or compressed bytes
 * @param crc the CRC-32 from a zip directory; zero otherwise
 * @param streamId identifies a compressed stream's {@link SeekIndex}; null if the bytes are stored.
 *     Each listing has new IDs, so that no query relies on a CRC that an earlier one verified
 */
public record ArchiveMember(FileRange range, int crc, boolean isGzip, @Nullable UUID streamId)
    implements Serializable {
  public static ArchiveMember ofStored(FileRange range, int crc) {
    return new ArchiveMember(range, crc, false, null);
  }

  public static ArchiveMember ofDeflated(FileRange range, int crc) {
    return new ArchiveMember(range, crc, false, createStreamId());
  }

  public static ArchiveMember ofGzip(StoredFile file) {
    return new ArchiveMember(file.toRange(), 0, true, createStreamId());
  }

  /** Avoids {@link UUID#randomUUID}, whose secure generator is slow to initialize. */
  private static UUID createStreamId() {
    return new UUID(ThreadLocalRandom.current().nextLong(), ThreadLocalRandom.current().nextLong());
  }

  public boolean isCompressed() {
    return streamId != null;
  }

  /**
   * Returns whether this JVM has decoded the whole stream, so that any offset is quick to reach.
   */
  public boolean isIndexed() {
    return streamId != null && SeekIndex.getOrCreate(streamId).isComplete();
  }

  /** Returns this member as a file that has the modification time and version of its container. */
  public StoredFile toFile(String path, long length) {
    StoredFile container = range.file();
    return new StoredFile(
        path, length, container.modificationTime(), container.version(), null, this);
  }

  void read(ReadSession session, long position, ByteBuffer destination, long length)
      throws IOException {
    if (isCompressed()) {
      session
          .<DecodedReader>getOrOpen(this, () -> new InflatingStream(session, this))
          .readFully(position, destination, length);
    } else {
      session.read(range.file(), range.offset() + position, destination);
    }
  }
}
