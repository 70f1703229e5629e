package io.tensorckpt.format.pickle;

import io.tensorckpt.source.ByteSourceInputStream;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.ByteArrayOutputStream;
import java.io.EOFException;
import java.io.IOException;
import java.math.BigInteger;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;

/** Reads opcode arguments: numbers, lines and strings. */
final class OperandReader {
  private static final int MAX_LOADED_TEXT = 1024;
  private static final int MAX_LOADED_BYTES = 64;

  /** Python's default limit on the digits of a parsed integer. */
  private static final int MAX_LINE = 4300;

  private static final int STRING_HEAP_BYTES = 88;

  final ByteSourceInputStream in;
  private final PickleSession pickles;
  private final PickleString.Origin origin;
  private long skippedBytes;

  OperandReader(PickleSession pickles, PickleString.Origin origin, ByteSourceInputStream in) {
    this.pickles = pickles;
    this.origin = origin;
    this.in = in;
  }

  /** Returns the position minus the length of the skipped strings. */
  long getParsedBytes() {
    return in.position() - skippedBytes;
  }

  long readUnsignedInt() throws IOException {
    return Integer.toUnsignedLong(in.readInt());
  }

  PickleString readString(long length, StringEncoding encoding) throws IOException {
    long offset = in.position();
    if (length < 0 || length > in.remaining()) {
      throw new EOFException();
    }
    String loaded = null;
    if (length <= (encoding == StringEncoding.BYTES ? MAX_LOADED_BYTES : MAX_LOADED_TEXT)) {
      pickles.reserveHeap(STRING_HEAP_BYTES + length);
      loaded = encoding.decodeText(in.readBytes((int) length));
    } else {
      in.seek(offset + length);
      skippedBytes += length;
    }
    return new PickleString(origin, offset, length, encoding, loaded);
  }

  /** Reads a newline-terminated string with {@code quoteCount} quote characters at each end. */
  PickleString readStringLine(StringEncoding encoding, int quoteCount) throws IOException {
    long offset = in.position() + quoteCount;
    byte[] start = readLinePrefix();
    long length = in.position() - 1 - quoteCount - offset;
    if (length < 0) {
      throw new InvalidDataException("the pickle is damaged: a string is not quoted");
    }
    if (length > MAX_LOADED_TEXT) {
      skippedBytes += length;
      return new PickleString(origin, offset, length, encoding, null);
    }
    pickles.reserveHeap(STRING_HEAP_BYTES + length);
    byte[] stored = Arrays.copyOfRange(start, quoteCount, quoteCount + (int) length);
    return new PickleString(origin, offset, length, encoding, encoding.decodeText(stored));
  }

  String readLine() throws IOException {
    return new String(readLinePrefix(), StandardCharsets.UTF_8);
  }

  private byte[] readLinePrefix() throws IOException {
    ByteArrayOutputStream start = new ByteArrayOutputStream();
    for (int c = in.readUnsignedByte(); c != '\n'; c = in.readUnsignedByte()) {
      if (start.size() < MAX_LINE) {
        start.write(c);
      }
    }
    return start.toByteArray();
  }

  Object readIntegerLine() throws IOException {
    String line = readLine();
    if (line.equals("00") || line.equals("01")) {
      return line.equals("01");
    }
    try {
      return narrowToLong(new BigInteger(line.replace("L", "")));
    } catch (NumberFormatException e) {
      throw createInvalidNumberException(line);
    }
  }

  double readFloatLine() throws IOException {
    String line = readLine();
    try {
      return Double.parseDouble(line.replace("inf", "Infinity").replace("nan", "NaN"));
    } catch (NumberFormatException e) {
      throw createInvalidNumberException(line);
    }
  }

  /**
   * Reads a little-endian two's complement integer. An oversized one is returned as a byte string.
   */
  Object readInteger(long length) throws IOException {
    if (length > MAX_LOADED_TEXT) {
      return readString(length, StringEncoding.BYTES);
    }
    byte[] bigEndian = new byte[(int) length];
    for (int i = bigEndian.length - 1; i >= 0; i--) {
      bigEndian[i] = (byte) in.readUnsignedByte();
    }
    return length == 0 ? (Object) 0L : narrowToLong(new BigInteger(bigEndian));
  }

  private Object narrowToLong(BigInteger value) {
    pickles.reserveHeap(value.bitLength());
    return value.bitLength() < Long.SIZE ? (Object) value.longValue() : value;
  }

  private static InvalidDataException createInvalidNumberException(String line) {
    return new InvalidDataException("the pickle is damaged: '%.40s' is not a number", line);
  }
}
