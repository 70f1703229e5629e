package io.tensorckpt.format.burn;

import io.tensorckpt.tensor.InvalidDataException;
import java.io.EOFException;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import org.msgpack.core.MessageFormat;
import org.msgpack.core.MessageInsufficientBufferException;
import org.msgpack.core.MessagePack;
import org.msgpack.core.MessagePackException;
import org.msgpack.core.MessageSizeException;
import org.msgpack.core.MessageUnpacker;
import org.msgpack.core.buffer.InputStreamBufferInput;

final class MessagePackTokenizer implements RecordTokenizer {
  private static final int BUFFER_BYTES = 4 << 10;
  private static final int MAX_TEXT_BYTES = 16 << 20;

  private final CountingInput in;
  private final InputStreamBufferInput buffers;
  private final MessageUnpacker unpacker;

  /** The remaining value count of each open container. Index 0 is the document. */
  private long[] remainingValues = {1};

  private int depth;
  private long baseOffset;
  private long start;
  private MessageFormat format = MessageFormat.NIL;
  private long bits;
  private String text = "";

  MessagePackTokenizer(CountingInput in) {
    this.in = in;
    this.buffers = new InputStreamBufferInput(in, BUFFER_BYTES);
    this.unpacker = MessagePack.newDefaultUnpacker(buffers);
  }

  @Override
  public Token next() throws IOException {
    if (remainingValues[depth]-- == 0) {
      depth--;
      return Token.END;
    }
    try {
      return readValue();
    } catch (MessageInsufficientBufferException e) {
      throw new EOFException();
    } catch (MessagePackException e) {
      throw createCorruptRecordException();
    }
  }

  private Token readValue() throws IOException {
    start = getEndOffset();
    format = unpacker.getNextFormat();
    switch (format.getValueType()) {
      case MAP -> {
        pushContainer(2L * unpacker.unpackMapHeader());
        return Token.MAP;
      }
      case ARRAY -> {
        pushContainer(unpacker.unpackArrayHeader());
        return Token.LIST;
      }
      case NIL -> {
        unpacker.unpackNil();
        return Token.NIL;
      }
      case BOOLEAN -> {
        bits = unpacker.unpackBoolean() ? 1 : 0;
        return Token.BOOL;
      }
      case INTEGER -> {
        bits =
            format == MessageFormat.UINT64
                ? unpacker.unpackBigInteger().longValue()
                : unpacker.unpackLong();
        return Token.INT;
      }
      case FLOAT -> {
        bits =
            format == MessageFormat.FLOAT32
                ? Float.floatToRawIntBits(unpacker.unpackFloat())
                : Double.doubleToRawLongBits(unpacker.unpackDouble());
        return Token.FLOAT;
      }
      case STRING -> {
        int length = unpacker.unpackRawStringHeader();
        if (length > MAX_TEXT_BYTES) {
          throw createCorruptRecordException();
        }
        text = new String(unpacker.readPayload(length), StandardCharsets.UTF_8);
        return Token.TEXT;
      }
      case BINARY -> {
        skipBinary();
        return Token.BINARY;
      }
      default -> throw createCorruptRecordException();
    }
  }

  private void pushContainer(long valueCount) {
    if (++depth == remainingValues.length) {
      remainingValues = Arrays.copyOf(remainingValues, 2 * depth);
    }
    remainingValues[depth] = valueCount;
  }

  private void skipBinary() throws IOException {
    long length;
    try {
      length = unpacker.unpackBinaryHeader();
    } catch (MessageSizeException exceedsIntRange) {
      length = exceedsIntRange.getSize();
    }
    start = getEndOffset();
    if (start + length <= in.position()) {
      unpacker.readPayloadAsReference((int) length);
    } else {
      // Skip on the stream, because the unpacker reads the bytes that it skips.
      baseOffset = start + length;
      in.skipNBytes(baseOffset - in.position());
      unpacker.reset(buffers);
    }
  }

  private InvalidDataException createCorruptRecordException() {
    return new InvalidDataException(
        "the record is damaged: invalid MessagePack near byte %d", start);
  }

  @Override
  public long getStartOffset() {
    return start;
  }

  @Override
  public long getEndOffset() {
    return baseOffset + unpacker.getTotalReadBytes();
  }

  @Override
  public long getLong() {
    return bits;
  }

  @Override
  public float getFloat() {
    return format == MessageFormat.FLOAT32 ? Float.intBitsToFloat((int) bits) : (float) getDouble();
  }

  @Override
  public double getDouble() {
    return format == MessageFormat.FLOAT32 ? getFloat() : Double.longBitsToDouble(bits);
  }

  @Override
  public String getText() {
    return switch (format.getValueType()) {
      case BOOLEAN -> Boolean.toString(bits != 0);
      case INTEGER ->
          format == MessageFormat.UINT64 ? Long.toUnsignedString(bits) : Long.toString(bits);
      case FLOAT ->
          format == MessageFormat.FLOAT32
              ? Float.toString(getFloat())
              : Double.toString(getDouble());
      default -> text;
    };
  }

  @Override
  public void close() throws IOException {
    in.close();
  }
}
