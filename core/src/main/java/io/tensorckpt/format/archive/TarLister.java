package io.tensorckpt.format.archive;

import io.tensorckpt.io.ArchiveMember;
import io.tensorckpt.io.FileRange;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.ByteArrayInputStream;
import java.io.EOFException;
import java.io.IOException;
import java.io.InputStream;
import java.io.SequenceInputStream;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import org.apache.commons.compress.archivers.tar.TarArchiveEntry;
import org.apache.commons.compress.archivers.tar.TarArchiveInputStream;
import org.apache.commons.io.input.BoundedInputStream;
import org.apache.commons.io.input.CloseShieldInputStream;

/** Lists a tar archive in one forward pass, which skips the members' content. */
final class TarLister {
  static final int BLOCK_BYTES = 512;

  /** The library loads an extended header into memory, so its input is limited to this length. */
  private static final int MAX_HEADER_BYTES = 256 << 10;

  /** A writer pads the archive to a whole record. More zeros indicate an interrupted download. */
  private static final int MAX_PADDING_BYTES = 2 << 20;

  /** Receives the range of an entry's content, before that is skipped. */
  interface ContentListener {
    void onContent(String name, long offset, long length);
  }

  private TarLister() {}

  static boolean matchesSignature(byte[] head) {
    return TarArchiveInputStream.matches(head, head.length);
  }

  /** Adds the entries to {@code members}, reads {@code in} to its end, and returns its length. */
  static long addMembers(InputStream in, MemberTable members, ContentListener listener)
      throws IOException {
    long position = 0;
    for (byte[] block = readBlock(in); !isZero(block); block = readBlock(in)) {
      // Each header gets a new stream, because the library skips content by reading it.
      BoundedInputStream header =
          BoundedInputStream.builder()
              .setInputStream(
                  new SequenceInputStream(
                      new ByteArrayInputStream(block), CloseShieldInputStream.wrap(in)))
              .setMaxCount(MAX_HEADER_BYTES)
              .get();
      TarArchiveEntry entry = readEntry(header, position);
      position += header.getCount();
      addEntry(entry, position, members);
      listener.onContent(entry.getName(), position, entry.getSize());
      long paddedSize = entry.getSize() + (-entry.getSize() & (BLOCK_BYTES - 1));
      in.skipNBytes(paddedSize);
      position += paddedSize;
    }
    byte[] padding = in.readNBytes(MAX_PADDING_BYTES + 1);
    if (padding.length > MAX_PADDING_BYTES || !isZero(padding)) {
      throw new InvalidDataException(
          "the file is damaged: data follows the tar archive's end marker at offset %d", position);
    }
    return position + BLOCK_BYTES + padding.length;
  }

  private static byte[] readBlock(InputStream in) throws IOException {
    byte[] block = in.readNBytes(BLOCK_BYTES);
    if (block.length < BLOCK_BYTES) {
      throw new EOFException();
    }
    return block;
  }

  private static boolean isZero(byte[] bytes) {
    return Arrays.equals(bytes, new byte[bytes.length]);
  }

  private static TarArchiveEntry readEntry(InputStream header, long position) {
    TarArchiveEntry entry;
    try {
      entry = new TarArchiveInputStream(header, StandardCharsets.UTF_8.name()).getNextEntry();
    } catch (FileReadException | InvalidDataException e) {
      throw e;
    } catch (IOException | RuntimeException malformed) {
      entry = null;
    }
    if (entry == null || !entry.isCheckSumOK()) {
      throw new InvalidDataException(
          "the file is truncated or damaged: the tar header at offset %d is invalid, or has over %d bytes",
          position, MAX_HEADER_BYTES);
    }
    return entry;
  }

  private static void addEntry(TarArchiveEntry entry, long offset, MemberTable members) {
    String path = members.checkEntry(entry.getName());
    String target = entry.getLinkName();
    long size = entry.getSize();
    if (entry.isSparse()) {
      throw InvalidDataException.unsupported("the member '%s' is a sparse file", path);
    } else if (entry.isLink() || (entry.isSymbolicLink() && target.startsWith("/"))) {
      members.addLink(path, target);
    } else if (entry.isSymbolicLink()) {
      members.addLink(path, path + "/../" + target);
    } else if (size > 0
        || !(entry.isDirectory()
            || entry.isFIFO()
            || entry.isBlockDevice()
            || entry.isCharacterDevice())) {
      members.addFile(
          path, size, tar -> ArchiveMember.ofStored(new FileRange(tar, offset, size), 0));
    }
  }
}
