package io.tensorckpt.format.zip;

import io.tensorckpt.io.ArchiveMember;
import io.tensorckpt.io.FileRange;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.ByteSourceInputStream;
import io.tensorckpt.source.ChecksummedSource;
import io.tensorckpt.source.HeaderPrefixedSource;
import io.tensorckpt.source.stream.Codec;
import io.tensorckpt.source.stream.DecodedSource;
import io.tensorckpt.source.stream.Inflate;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.IOException;
import java.io.InputStream;
import java.util.zip.CRC32;
import java.util.zip.CheckedInputStream;

/**
 * One file in a zip archive.
 *
 * @param offset the position of its local header in the archive
 * @param extent the bytes from its local header to the next member's
 */
public record ZipMember(
    String name,
    long offset,
    ByteSource extent,
    int flags,
    int method,
    int crc,
    long storedSize,
    long size) {
  private static final int STORED = 0;
  private static final int DEFLATED = 8;
  private static final int ENCRYPTED = 1;

  /** Deflate's maximum compression ratio. */
  private static final int MAX_RATIO = 1032;

  /** Returns the content lazily. The local header is parsed on the first read. */
  public ByteSource getContent() {
    checkReadable();
    ByteSource content =
        new HeaderPrefixedSource(
            extent, new LocalHeaderSkipper(method == STORED ? crc : 0), storedSize);
    return method == STORED ? content : new DecodedSource(content, new CheckedInflate(crc), size);
  }

  /** Parses the local header, and returns the content's location in {@code archive}. */
  public ArchiveMember locateContent(ReadSession session, StoredFile archive) throws IOException {
    checkReadable();
    int headerLength = LocalHeader.getLength(extent.read(session, 0, LocalHeader.FIXED_BYTES));
    extent.checkRange(headerLength, storedSize);
    String localName = LocalHeader.findMemberName(extent.read(session, 0, headerLength)).orElse("");
    if (!localName.replace('\\', '/').equals(name.replace('\\', '/'))) {
      throw new InvalidDataException(
          "the file is damaged: the zip member '%s' is named '%s' in its local header",
          name, localName);
    }
    FileRange range = new FileRange(archive, offset + headerLength, storedSize);
    return method == STORED
        ? ArchiveMember.ofStored(range, crc)
        : ArchiveMember.ofDeflated(range, crc);
  }

  private void checkReadable() {
    if ((flags & ENCRYPTED) != 0 || (method != STORED && method != DEFLATED)) {
      throw InvalidDataException.unsupported(
          "the zip member '%s' is encrypted or has an unsupported compression (%d)", name, method);
    }
    boolean isSizeValid = method == STORED ? size == storedSize : size / MAX_RATIO <= storedSize;
    if (!isSizeValid || size < 0 || storedSize < 0 || storedSize > extent.length()) {
      throw new InvalidDataException(
          "the zip member '%s' is truncated or damaged: %d stored bytes cannot hold its %d bytes",
          name, storedSize, size);
    }
  }

  private record LocalHeaderSkipper(int crc) implements HeaderPrefixedSource.Opener {
    @Override
    public ByteSource open(ReadSession session, ByteSource extent, long length) throws IOException {
      return ChecksummedSource.of(
          extent.slice(
              LocalHeader.getLength(extent.read(session, 0, LocalHeader.FIXED_BYTES)), length),
          crc,
          null);
    }

    @Override
    public boolean isChecksummed() {
      return crc != 0;
    }
  }

  /** Inflates and verifies the CRC. A CRC of zero means that the writer computed none. */
  private record CheckedInflate(int crc) implements Codec {
    @Override
    @SuppressWarnings("InputStreamSlowMultibyteRead") // The superclass reads in bulk.
    public InputStream decode(ByteSourceInputStream stored) throws IOException {
      return new CheckedInputStream(Inflate.RAW.decode(stored), new CRC32()) {
        @Override
        public int read() throws IOException {
          int next = super.read();
          if (next < 0 && crc != 0 && crc != (int) getChecksum().getValue()) {
            throw new InvalidDataException("the file is damaged: a zip member fails its checksum");
          }
          return next;
        }
      };
    }
  }
}
