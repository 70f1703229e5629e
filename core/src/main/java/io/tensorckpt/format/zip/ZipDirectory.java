package io.tensorckpt.format.zip;

import io.tensorckpt.format.Limits;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.ByteSourceInputStream;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/** Lists a zip archive from its central directory, in two reads regardless of its size. */
public final class ZipDirectory {
  private static final int ENTRY_SIGNATURE = 0x02014b50;
  private static final int ENTRY_BYTES = 46;
  private static final int END_SIGNATURE = 0x06054b50;
  private static final int END_BYTES = 22;
  private static final int LOCATOR64_SIGNATURE = 0x07064b50;
  private static final int LOCATOR64_BYTES = 20;
  private static final int END64_SIGNATURE = 0x06064b50;
  private static final int END64_BYTES = 56;
  private static final int EXTRA64 = 1;
  private static final long ZIP64_SENTINEL = 0xFFFFFFFFL;
  private static final int MAX_COMMENT = 0xFFFF;

  /** The allowance for members that are not tensors: directories, versions and source files. */
  private static final int MAX_NON_TENSOR_MEMBERS = 100_000;

  private record Entry(
      String name, int flags, int method, int crc, long storedSize, long size, long offset) {}

  private record DirectoryRange(long offset, long length) {}

  private ZipDirectory() {}

  /** Returns the members by name, in storage order, without directories. */
  public static Map<String, ZipMember> read(ReadSession session, ByteSource archive, Limits limits)
      throws IOException {
    DirectoryRange range = locateDirectory(session, archive);
    limits.checkHeaderBytes(range.length);
    ByteSourceInputStream in =
        new ByteSourceInputStream(session, archive.slice(range.offset, range.length));
    List<Entry> entries = new ArrayList<>();
    while (in.remaining() > 0) {
      limits.checkTensorCount(Math.max(0, entries.size() - MAX_NON_TENSOR_MEMBERS));
      entries.add(readEntry(in));
    }
    entries.sort(Comparator.comparingLong(Entry::offset));
    Map<String, ZipMember> members = new LinkedHashMap<>();
    for (int i = 0; i < entries.size(); i++) {
      Entry e = entries.get(i);
      long end = i + 1 < entries.size() ? entries.get(i + 1).offset : range.offset;
      ByteSource extent = archive.slice(e.offset, end - e.offset);
      if (e.name.endsWith(".pkl") && members.containsKey(e.name)) {
        // Zip readers differ in which duplicate they load, and the other one would go uninspected.
        throw new InvalidDataException("the zip archive has two members named '%.200s'", e.name);
      } else if (!e.name.endsWith("/")) {
        members.put(
            e.name,
            new ZipMember(
                e.name, e.offset, extent, e.flags, e.method, e.crc, e.storedSize, e.size));
      }
    }
    return members;
  }

  private static DirectoryRange locateDirectory(ReadSession session, ByteSource archive)
      throws IOException {
    int size = (int) Math.min(archive.length(), LOCATOR64_BYTES + END_BYTES + MAX_COMMENT);
    long start = archive.length() - size;
    ByteBuffer tail = archive.read(session, start, size);
    for (int position = size - END_BYTES; position >= 0; position--) {
      if (tail.getInt(position) != END_SIGNATURE) {
        continue;
      }
      DirectoryRange range =
          new DirectoryRange(
              getUnsignedInt(tail, position + 16), getUnsignedInt(tail, position + 12));
      long end = start + position;
      if (position >= LOCATOR64_BYTES
          && tail.getInt(position - LOCATOR64_BYTES) == LOCATOR64_SIGNATURE) {
        end = tail.getLong(position - LOCATOR64_BYTES + 8);
        if (end + END64_BYTES > start + position || end < 0) {
          continue;
        }
        ByteBuffer record = archive.read(session, end, END64_BYTES);
        if (record.getInt(0) != END64_SIGNATURE) {
          continue;
        }
        range = new DirectoryRange(record.getLong(48), record.getLong(40));
      }
      // On a mismatch, the signature belongs to a comment or to a nested archive.
      if (range.offset + range.length == end) {
        return range;
      }
    }
    throw new InvalidDataException(
        "the file is truncated or damaged: the zip archive has no central directory");
  }

  private static Entry readEntry(ByteSourceInputStream in) throws IOException {
    ByteBuffer fixed = LocalHeader.readLittleEndian(in, ENTRY_BYTES);
    if (fixed.getInt(0) != ENTRY_SIGNATURE) {
      throw new InvalidDataException("the zip archive's central directory is damaged");
    }
    String name = new String(in.readBytes(fixed.getChar(28)), StandardCharsets.UTF_8);
    ByteBuffer zip64Extra = findZip64Extra(LocalHeader.readLittleEndian(in, fixed.getChar(30)));
    in.skipNBytes(fixed.getChar(32));
    long size = resolveZip64Value(getUnsignedInt(fixed, 24), zip64Extra);
    long storedSize = resolveZip64Value(getUnsignedInt(fixed, 20), zip64Extra);
    long offset = resolveZip64Value(getUnsignedInt(fixed, 42), zip64Extra);
    return new Entry(
        name, fixed.getChar(8), fixed.getChar(10), fixed.getInt(16), storedSize, size, offset);
  }

  private static ByteBuffer findZip64Extra(ByteBuffer extras) {
    while (extras.remaining() >= 2 * Character.BYTES) {
      int id = extras.getChar();
      int length = extras.getChar();
      int end = Math.min(extras.limit(), extras.position() + length);
      if (id == EXTRA64) {
        return extras.limit(end);
      }
      extras.position(end);
    }
    return extras;
  }

  private static long resolveZip64Value(long value, ByteBuffer zip64Extra) {
    return value == ZIP64_SENTINEL && zip64Extra.remaining() >= Long.BYTES
        ? zip64Extra.getLong()
        : value;
  }

  private static long getUnsignedInt(ByteBuffer buffer, int position) {
    return Integer.toUnsignedLong(buffer.getInt(position));
  }
}
