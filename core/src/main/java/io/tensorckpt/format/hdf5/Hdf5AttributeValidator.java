package io.tensorckpt.format.hdf5;

import io.tensorckpt.source.ByteSourceInputStream;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.HashMap;
import java.util.HashSet;
import java.util.Map;
import java.util.Set;

/**
 * Checks that the variable-length strings of attributes, such as Keras's model config, exist. They
 * are stored in global heap collections, often at the end of the file, where an interrupted
 * download leaves zeros.
 */
final class Hdf5AttributeValidator {
  private static final int VARIABLE_LENGTH = 9;
  private static final int STRING_SUBTYPE = 1;
  private static final int HEADER_BYTES = 16;
  private static final int REFERENCE_BYTES = 16;

  /** "GCOL" as a little-endian integer. */
  private static final int SIGNATURE = 0x4C4F4347;

  private final ByteSourceInputStream in;

  /** The indices of the objects whose last byte is not zero, by collection address. */
  private final Map<Long, Set<Integer>> intactObjects = new HashMap<>();

  /** The bytes that further collections may have. Those of a valid file do not overlap. */
  private long remainingBytes;

  Hdf5AttributeValidator(ByteSourceInputStream in, long fileLength) {
    this.in = in;
    this.remainingBytes = fileLength;
  }

  /** Checks the first string of a version 1 attribute message. Moves the stream's position. */
  void validate(ByteBuffer message) throws IOException {
    int typeOffset = 8 + (int) padToWord(message.getChar(2));
    if (message.get(0) != 1
        || (message.get(typeOffset) & 0x0F) != VARIABLE_LENGTH
        || (message.get(typeOffset + 1) & 0x0F) != STRING_SUBTYPE) {
      return;
    }
    int dataOffset =
        typeOffset + (int) (padToWord(message.getChar(4)) + padToWord(message.getChar(6)));
    if (dataOffset + REFERENCE_BYTES > message.limit() || message.getInt(dataOffset) == 0) {
      return;
    }
    long address = message.getLong(dataOffset + 4);
    Set<Integer> indices = intactObjects.get(address);
    if (indices == null) {
      indices = readCollection(address);
      intactObjects.put(address, indices);
    }
    if (!indices.contains(message.getInt(dataOffset + 12))) {
      throw new InvalidDataException(
          "the file is damaged: an attribute's string in the heap at offset %d is missing or ends in zero bytes",
          address);
    }
  }

  private Set<Integer> readCollection(long address) throws IOException {
    Set<Integer> indices = new HashSet<>();
    in.seek(address);
    int signature = in.readInt();
    in.skip(4);
    long length = in.readLong();
    if (signature != SIGNATURE || length < HEADER_BYTES || length > remainingBytes) {
      return indices;
    }
    remainingBytes -= length;
    for (long offset = HEADER_BYTES; offset + HEADER_BYTES <= length; ) {
      in.seek(address + offset);
      int index = in.readUnsignedShort();
      in.skip(6);
      long size = in.readLong();
      // Index 0 is the free space at the end of the collection.
      if (index == 0 || size < 0 || size > length) {
        break;
      }
      if (size > 0) {
        in.seek(in.position() + size - 1);
        if (in.readUnsignedByte() != 0) {
          indices.add(index);
        }
      }
      offset += HEADER_BYTES + padToWord(size);
    }
    return indices;
  }

  private static long padToWord(long length) {
    return (length + 7) & ~7L;
  }
}
