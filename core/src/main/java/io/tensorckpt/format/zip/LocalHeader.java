package io.tensorckpt.format.zip;

import io.tensorckpt.source.ByteSourceInputStream;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.util.Optional;

/** The local file header that precedes each zip member's content. */
public final class LocalHeader {
  static final int FIXED_BYTES = 30;

  static final int SIGNATURE = 0x04034b50;
  static final int NAME_LENGTH = 26;
  private static final int EXTRA_LENGTH = 28;

  private LocalHeader() {}

  /**
   * Returns the member's name, truncated to the buffer, or empty if {@code header} is not a local
   * header.
   */
  public static Optional<String> findMemberName(ByteBuffer header) {
    if (header.limit() < FIXED_BYTES || header.getInt(0) != SIGNATURE) {
      return Optional.empty();
    }
    int length = Math.min(header.getChar(NAME_LENGTH), header.limit() - FIXED_BYTES);
    return Optional.of(StandardCharsets.UTF_8.decode(header.slice(FIXED_BYTES, length)).toString());
  }

  static ByteBuffer readLittleEndian(ByteSourceInputStream in, int count) throws IOException {
    return ByteBuffer.wrap(in.readBytes(count)).order(ByteOrder.LITTLE_ENDIAN);
  }

  static int getLength(ByteBuffer header) {
    if (header.getInt(0) != SIGNATURE) {
      throw new InvalidDataException(
          "the file is damaged: a zip member's local header has an invalid signature");
    }
    return FIXED_BYTES + header.getChar(NAME_LENGTH) + header.getChar(EXTRA_LENGTH);
  }
}
