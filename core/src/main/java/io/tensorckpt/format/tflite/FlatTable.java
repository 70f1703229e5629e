package io.tensorckpt.format.tflite;

import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.ByteSourceInputStream;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.EOFException;
import java.io.IOException;
import org.jspecify.annotations.Nullable;

/** A FlatBuffers table, read by ranges. The library requires the whole file in one buffer. */
record FlatTable(ByteSourceInputStream in, long start) {
  static FlatTable fromPointer(ByteSourceInputStream in, long pointer) throws IOException {
    return new FlatTable(in, dereference(in, pointer));
  }

  private static long dereference(ByteSourceInputStream in, long pointer) throws IOException {
    in.seek(pointer);
    return pointer + Integer.toUnsignedLong(in.readInt());
  }

  /** Seeks to the field in {@code slot}, and returns whether it is present. */
  boolean seekField(int slot) throws IOException {
    in.seek(start);
    long vtableOffset = start - in.readInt();
    in.seek(vtableOffset);
    if (4 + 2 * slot >= in.readUnsignedShort()) {
      return false;
    }
    in.seek(vtableOffset + 4 + 2L * slot);
    int offset = in.readUnsignedShort();
    in.seek(start + offset);
    return offset != 0;
  }

  /** Reads an unsigned integer field, or returns 0 if it is absent. */
  long readUnsigned(int slot, int byteCount) throws IOException {
    return !seekField(slot)
        ? 0
        : byteCount == 1
            ? in.readUnsignedByte()
            : byteCount == Long.BYTES ? in.readLong() : Integer.toUnsignedLong(in.readInt());
  }

  @Nullable FlatTable findTable(int slot) throws IOException {
    return seekField(slot) ? fromPointer(in, in.position()) : null;
  }

  /** Seeks to a vector's first element, and returns the vector's length. */
  long seekVector(int slot, int itemBytes) throws IOException {
    if (!seekField(slot)) {
      return 0;
    }
    in.seek(dereference(in, in.position()));
    long count = Integer.toUnsignedLong(in.readInt());
    if (count * itemBytes > in.remaining()) {
      throw new EOFException();
    }
    return count;
  }

  ByteSource sliceVector(int slot, int itemBytes) throws IOException {
    return in.readSlice(seekVector(slot, itemBytes) * itemBytes);
  }

  FlatTable getTableElement(int slot, long index) throws IOException {
    if (index >= seekVector(slot, Integer.BYTES)) {
      throw new InvalidDataException(
          "the file is damaged: vector index %d is out of bounds", index);
    }
    return fromPointer(in, in.position() + index * Integer.BYTES);
  }
}
