package io.tensorckpt.format.gguf;

import io.tensorckpt.format.HeaderContext;
import io.tensorckpt.format.Limits;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.ByteSourceInputStream;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.IOException;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;

/** Reads the numbers and strings of a GGUF header, in the file's byte order. */
final class HeaderInput {
  static final String MAGIC = "GGUF";

  /** The specification's limit for a key. */
  private static final int MAX_NAME_BYTES = 0xFFFF;

  /**
   * Fits a whole tokenizer.json, and keeps a corrupt length in a large file from exhausting the
   * heap.
   */
  private static final int MAX_TEXT_BYTES = 48 << 20;

  private final ByteSourceInputStream in;
  private final Limits limits;
  private final boolean bigEndian;

  /** Reads the magic number and the version, and stops before the tensor count. */
  HeaderInput(HeaderContext context, ByteSource file) throws IOException {
    in = context.openInput(file);
    limits = context.limits();
    if (!new String(in.readBytes(MAGIC.length()), StandardCharsets.ISO_8859_1).equals(MAGIC)) {
      throw new InvalidDataException("this is not a GGUF file");
    }
    int version = in.readInt();
    bigEndian = (version & 0xFFFF) == 0;
    if (bigEndian) {
      in.order(ByteOrder.BIG_ENDIAN);
      version = Integer.reverseBytes(version);
    }
    if (version != 2 && version != 3) {
      throw InvalidDataException.unsupported(
          "GGUF version %d is unsupported; expected 2 or 3", version);
    }
  }

  boolean isBigEndian() {
    return bigEndian;
  }

  long position() {
    return in.position();
  }

  long readUnsignedInt() throws IOException {
    return readInteger(Integer.BYTES);
  }

  /** Reads an integer of {@code byteCount} bytes and zero-extends it. */
  long readInteger(int byteCount) throws IOException {
    return switch (byteCount) {
      case Byte.BYTES -> in.readUnsignedByte();
      case Short.BYTES -> in.readUnsignedShort();
      case Integer.BYTES -> Integer.toUnsignedLong(in.readInt());
      default -> in.readLong();
    };
  }

  /** Reads an item count, and checks that the rest of the file can hold that many items. */
  long readCount(int minItemBytes, String description) throws IOException {
    long count = in.readLong();
    if (count < 0 || count > in.remaining() / minItemBytes) {
      throw new InvalidDataException(
          "the file is truncated or damaged: it declares %s %s, but only %d bytes remain",
          Long.toUnsignedString(count), description, in.remaining());
    }
    limits.checkHeaderBytes(in.position() + count * minItemBytes);
    return count;
  }

  /** Reads a key or a tensor name. */
  String readName() throws IOException {
    long length = readStringLength();
    if (length > MAX_NAME_BYTES) {
      throw new InvalidDataException(
          "the file is damaged: a name has %d bytes, and the limit is %d", length, MAX_NAME_BYTES);
    }
    return readString((int) length);
  }

  String readString() throws IOException {
    long length = readStringLength();
    String text = readString((int) Math.min(length, MAX_TEXT_BYTES));
    skip(Math.max(0, length - MAX_TEXT_BYTES));
    return length > MAX_TEXT_BYTES ? text + "..." : text;
  }

  /** Invalid UTF-8, which some tokens contain, is decoded to replacement characters. */
  private String readString(int length) throws IOException {
    return new String(in.readBytes(length), StandardCharsets.UTF_8);
  }

  long readStringLength() throws IOException {
    return readCount(1, "bytes of text");
  }

  void skip(long byteCount) throws IOException {
    in.seek(in.position() + byteCount);
  }
}
