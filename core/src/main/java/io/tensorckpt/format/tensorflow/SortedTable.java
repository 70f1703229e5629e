package io.tensorckpt.format.tensorflow;

import com.google.protobuf.CodedInputStream;
import com.google.protobuf.InvalidProtocolBufferException;
import io.tensorckpt.format.Limits;
import io.tensorckpt.io.Crc;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.util.LinkedHashMap;
import java.util.Map;

/** Parses the LevelDB table that is a bundle's index. LevelDB libraries read only local files. */
final class SortedTable {
  static final int FOOTER_BYTES = 48;
  static final long MAGIC = 0xdb4775248b80fb57L;

  private static final int TRAILER_BYTES = 5;
  private static final int MASK_DELTA = 0xa282ead8;

  private final byte[] file;

  /** Keys are ISO 8859-1 text, with one character per byte. */
  private final Map<String, byte[]> entries = new LinkedHashMap<>();

  private long keyBytes;

  private SortedTable(byte[] file) {
    this.file = file;
  }

  static int unmaskCrc(int checksum) {
    return Integer.rotateLeft(checksum - MASK_DELTA, 15);
  }

  static Map<String, byte[]> read(byte[] file, Limits limits) throws IOException {
    if (file.length < FOOTER_BYTES
        || wrapLittleEndian(file).getLong(file.length - Long.BYTES) != MAGIC) {
      throw new InvalidDataException(
          "the index is truncated or damaged: the table's footer is missing");
    }
    SortedTable table = new SortedTable(file);
    try {
      CodedInputStream footer =
          CodedInputStream.newInstance(file, file.length - FOOTER_BYTES, FOOTER_BYTES);
      footer.readRawVarint64();
      footer.readRawVarint64();
      Map<String, byte[]> blocks = new LinkedHashMap<>();
      table.readBlock(footer, blocks, limits);
      for (byte[] handle : blocks.values()) {
        table.readBlock(CodedInputStream.newInstance(handle), table.entries, limits);
      }
    } catch (InvalidProtocolBufferException e) {
      throw createCorruptIndexException("an entry is truncated");
    }
    return table.entries;
  }

  private void readBlock(CodedInputStream handle, Map<String, byte[]> destination, Limits limits)
      throws IOException {
    long offset = handle.readRawVarint64();
    long size = handle.readRawVarint64();
    if (offset < 0
        || size < Integer.BYTES
        || offset > file.length
        || size > file.length - offset - TRAILER_BYTES) {
      throw createCorruptIndexException(
          "the block of " + size + " bytes at offset " + offset + " is out of bounds");
    }
    int end = (int) (offset + size);
    if (Crc.CASTAGNOLI.compute(ByteBuffer.wrap(file, (int) offset, (int) size + 1))
        != unmaskCrc(wrapLittleEndian(file).getInt(end + 1))) {
      throw createCorruptIndexException("a block fails its checksum");
    } else if (file[end] != 0) {
      throw InvalidDataException.unsupported("a compressed index is unsupported");
    }
    long length =
        size
            - Integer.BYTES
                * (1 + Integer.toUnsignedLong(wrapLittleEndian(file).getInt(end - Integer.BYTES)));
    if (length < 0) {
      throw createCorruptIndexException("a block is too short for its restart array");
    }
    CodedInputStream in = CodedInputStream.newInstance(file, (int) offset, (int) length);
    for (String key = ""; !in.isAtEnd(); ) {
      int prefixLength = in.readRawVarint32();
      int suffixLength = in.readRawVarint32();
      int valueLength = in.readRawVarint32();
      if (prefixLength < 0 || prefixLength > key.length()) {
        throw createCorruptIndexException(
            "a key's shared prefix has length "
                + prefixLength
                + ", but the previous key has "
                + key.length());
      }
      key =
          key.substring(0, prefixLength)
              + new String(in.readRawBytes(suffixLength), StandardCharsets.ISO_8859_1);
      keyBytes += key.length() + (long) valueLength;
      limits.checkHeaderBytes(keyBytes);
      destination.put(key, in.readRawBytes(valueLength));
    }
  }

  private static ByteBuffer wrapLittleEndian(byte[] bytes) {
    return ByteBuffer.wrap(bytes).order(ByteOrder.LITTLE_ENDIAN);
  }

  private static InvalidDataException createCorruptIndexException(String reason) {
    return new InvalidDataException("the index is damaged: %s", reason);
  }
}
