package io.tensorckpt.format.protobuf;

import com.google.protobuf.CodedInputStream;
import com.google.protobuf.InvalidProtocolBufferException;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.ByteSourceInputStream;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.EOFException;
import java.io.IOException;

/** A {@link CodedInputStream} with 64-bit positions, which skips by seeking. */
final class WireReader {
  private static final int MAX_SKIP_BYTES = 1 << 30;

  private final ByteSource bytes;
  private final CodedInputStream coded;
  private long basePosition;

  WireReader(ByteSourceInputStream input) throws EOFException {
    long start = input.position();
    this.bytes = input.readSlice(input.remaining());
    input.seek(start);
    this.coded = CodedInputStream.newInstance(input);
  }

  ByteSource slice(long start, long end) {
    return bytes.slice(start, end - start);
  }

  long length() {
    return bytes.length();
  }

  long position() {
    return basePosition + coded.getTotalBytesRead();
  }

  void skipTo(long target) throws IOException {
    do {
      basePosition = position();
      coded.resetSizeCounter();
      coded.skipRawBytes((int) Math.min(target - basePosition, MAX_SKIP_BYTES));
    } while (position() < target);
  }

  long readVarint() throws IOException {
    try {
      return coded.readRawVarint64();
    } catch (InvalidProtocolBufferException e) {
      if (position() >= length()) {
        throw new EOFException();
      }
      throw createCorruptDataException("a varint is longer than 10 bytes");
    }
  }

  byte[] readBytes(int count) throws IOException {
    return coded.readRawBytes(count);
  }

  InvalidDataException createCorruptDataException(String reason) {
    return new InvalidDataException(
        "the file is damaged: invalid protobuf near byte %d (%s)", position(), reason);
  }
}
