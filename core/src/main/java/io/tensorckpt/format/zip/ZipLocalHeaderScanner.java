package io.tensorckpt.format.zip;

import io.tensorckpt.io.ReadSession;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.ByteSourceInputStream;
import io.tensorckpt.source.ChecksummedSource;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.function.Consumer;
import java.util.function.LongFunction;
import java.util.function.Predicate;
import org.jspecify.annotations.Nullable;

/**
 * Lists the first members of an uncompressed zip archive from their local headers, without seeking
 * to its end.
 */
public final class ZipLocalHeaderScanner {
  private static final int CRC = 14;
  private static final int FLAGS = 6;
  private static final int STORED_SIZE = 18;
  private static final int HAS_DESCRIPTOR = 8;
  private static final int MAX_MEMBERS = 16;
  private static final int MAX_MEMBER_BYTES = 64 << 10;

  private static final int METHOD = 8;
  private static final int DIRECTORY_SIGNATURE = 0x02014b50;

  /** The longest member of unknown size that {@link #forEachMember} finds the end of. */
  private static final int MAX_VISITED_UNSIZED_BYTES = 2 << 20;

  /** Receives the members of an archive in the order of their offsets. */
  public interface MemberVisitor {
    /** Returns the size of the member's content if an earlier member declares it, or else null. */
    @Nullable Long findSize(String name);

    /** May read {@code content}. The result receives {@link ZipMember#getContent} of the member. */
    Consumer<ByteSource> visitMember(String name, ByteSource content) throws IOException;
  }

  private ZipLocalHeaderScanner() {}

  /** Visits the members up to the directory, or to the first compressed one. */
  public static void forEachMember(ReadSession session, ByteSource archive, MemberVisitor visitor)
      throws IOException {
    ByteSourceInputStream in = new ByteSourceInputStream(session, archive);
    while (true) {
      long position = in.position();
      ByteBuffer header = LocalHeader.readLittleEndian(in, LocalHeader.FIXED_BYTES);
      if (header.getInt(0) != LocalHeader.SIGNATURE || header.getChar(METHOD) != 0) {
        return;
      }
      String name = readName(in, header);
      long start = in.position();
      Long size = visitor.findSize(name);
      if (size == null) {
        size =
            hasDescriptor(header)
                ? scanToDataDescriptor(in, MAX_VISITED_UNSIZED_BYTES)
                : Integer.toUnsignedLong(header.getInt(STORED_SIZE));
      }
      Consumer<ByteSource> action =
          visitor.visitMember(
              name, sliceContent(archive.slice(start, archive.length() - start), header, size));
      in.seek(start + size);
      int crc = hasDescriptor(header) ? readDescriptorCrc(in) : header.getInt(CRC);
      ByteSource extent = archive.slice(position, in.position() - position);
      action.accept(new ZipMember(name, position, extent, 0, 0, crc, size, size).getContent());
    }
  }

  /** Consumes a data descriptor, whose two sizes have 4 bytes each, or 8 with ZIP64. */
  private static int readDescriptorCrc(ByteSourceInputStream in) throws IOException {
    int crc = (int) (in.readLong() >>> Integer.SIZE);
    long end = in.position() + 2 * Integer.BYTES;
    in.seek(end);
    int next = in.readInt();
    in.seek(
        next == LocalHeader.SIGNATURE || next == DIRECTORY_SIGNATURE
            ? end
            : end + 2 * Integer.BYTES);
    return crc;
  }

  /** Consumes the variable part of {@code header}. */
  private static String readName(ByteSourceInputStream in, ByteBuffer header) throws IOException {
    long end = in.position() - LocalHeader.FIXED_BYTES + LocalHeader.getLength(header);
    byte[] name = in.readBytes(header.getChar(LocalHeader.NAME_LENGTH));
    in.seek(end);
    return new String(name, StandardCharsets.UTF_8);
  }

  private static boolean hasDescriptor(ByteBuffer header) {
    return (header.getChar(FLAGS) & HAS_DESCRIPTOR) != 0;
  }

  private static ByteSource sliceContent(ByteSource remainder, ByteBuffer header, long size) {
    return ChecksummedSource.of(
        remainder.slice(0, size),
        header.getInt(CRC),
        hasDescriptor(header) ? remainder.slice(size, Long.BYTES) : null);
  }

  /**
   * Returns the members up to the first whose name {@code isLastMember} accepts. Each is a function
   * from its size to its content. Only the last member uses the size, which the archive stores
   * after the content.
   */
  public static Map<String, LongFunction<ByteSource>> read(
      ReadSession session, ByteSource archive, Predicate<String> isLastMember) throws IOException {
    ByteSourceInputStream in = new ByteSourceInputStream(session, archive);
    Map<String, LongFunction<ByteSource>> members = new LinkedHashMap<>();
    for (int i = 0; i < MAX_MEMBERS; i++) {
      ByteBuffer header = LocalHeader.readLittleEndian(in, LocalHeader.FIXED_BYTES);
      String name = readName(in, header);
      if (isLastMember.test(name)) {
        ByteSource remainder = in.readSlice(in.remaining());
        members.put(name, size -> sliceContent(remainder, header, size));
        return members;
      }
      ByteSource content =
          hasDescriptor(header)
              ? archive.slice(in.position(), scanToDataDescriptor(in, MAX_MEMBER_BYTES))
              : in.readSlice(header.getInt(STORED_SIZE));
      members.put(name, size -> content);
    }
    throw createCorruptArchiveException();
  }

  /**
   * Scans for the data descriptor, which is identified by its signature and by a size that matches
   * its offset.
   */
  private static int scanToDataDescriptor(ByteSourceInputStream in, int maxBytes)
      throws IOException {
    int signature = in.readInt();
    long crcAndSize = in.readLong();
    for (int size = 0; size < maxBytes; size++) {
      if (signature == ChecksummedSource.DESCRIPTOR_SIGNATURE
          && crcAndSize >>> Integer.SIZE == size) {
        in.skipNBytes(Integer.BYTES);
        return size;
      }
      signature = signature >>> Byte.SIZE | (int) crcAndSize << (Integer.SIZE - Byte.SIZE);
      crcAndSize =
          crcAndSize >>> Byte.SIZE | (long) in.readUnsignedByte() << (Long.SIZE - Byte.SIZE);
    }
    throw createCorruptArchiveException();
  }

  private static InvalidDataException createCorruptArchiveException() {
    return new InvalidDataException(
        "the file is damaged: a chunk is not an uncompressed torch.save archive");
  }
}
