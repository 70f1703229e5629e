package io.tensorckpt.format.protobuf;

import com.google.protobuf.WireFormat;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.ByteSourceInputStream;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.function.LongConsumer;

/**
 * A forward-only cursor over one protobuf message. Call {@link #next}, inspect {@link
 * #getFieldNumber}, and read the value at most once. An unread value is skipped without I/O. A
 * nested message is valid until its parent advances.
 */
public final class ProtobufCursor {
  private static final int MAX_TEXT_BYTES = 16 << 20;

  private final WireReader wire;
  private final long start;
  private final long end;
  private int tag;
  private long number;
  private long valueStart;
  private long valueLength;

  private ProtobufCursor(WireReader wire, long start, long end) {
    this.wire = wire;
    this.start = start;
    this.end = end;
    this.valueStart = start;
  }

  /** Returns a cursor over the rest of {@code input}, which the caller must no longer read. */
  public static ProtobufCursor of(ByteSourceInputStream input) throws IOException {
    WireReader wire = new WireReader(input);
    return new ProtobufCursor(wire, 0, wire.length());
  }

  /**
   * Advances to the next field, or returns false at the end. A truncated value fails when it is
   * read or skipped.
   */
  public boolean next() throws IOException {
    long next = getValueEnd();
    if (next == end) {
      return false;
    }
    wire.skipTo(next);
    long key = wire.readVarint();
    tag = (int) key;
    if (key != tag || getFieldNumber() == 0) {
      throw wire.createCorruptDataException("invalid field number");
    }
    number = isVarint() || isDelimited() ? wire.readVarint() : 0;
    valueStart = wire.position();
    valueLength =
        switch (WireFormat.getTagWireType(tag)) {
          case WireFormat.WIRETYPE_VARINT -> 0;
          case WireFormat.WIRETYPE_FIXED32 -> Integer.BYTES;
          case WireFormat.WIRETYPE_FIXED64 -> Long.BYTES;
          case WireFormat.WIRETYPE_LENGTH_DELIMITED -> number;
          default -> throw wire.createCorruptDataException("a field has an unknown wire type");
        };
    return true;
  }

  public int getFieldNumber() {
    return WireFormat.getTagFieldNumber(tag);
  }

  public boolean isVarint() {
    return WireFormat.getTagWireType(tag) == WireFormat.WIRETYPE_VARINT;
  }

  /** Whether the value is text, bytes, a message or packed numbers. */
  public boolean isDelimited() {
    return WireFormat.getTagWireType(tag) == WireFormat.WIRETYPE_LENGTH_DELIMITED;
  }

  /** Returns the declared length of the value in bytes, or 0 for a varint. */
  public long valueLength() {
    return valueLength;
  }

  public long getVarint() {
    checkField(isVarint(), "a number");
    return number;
  }

  /** Passes each integer of a repeated field's entry, packed or not, to {@code consumer}. */
  public void forEachVarint(LongConsumer consumer) throws IOException {
    if (isDelimited()) {
      forEachPackedVarint(consumer);
    } else {
      consumer.accept(getVarint());
    }
  }

  private void forEachPackedVarint(LongConsumer consumer) throws IOException {
    long valueEnd = getValueEnd();
    while (wire.position() < valueEnd) {
      consumer.accept(wire.readVarint());
    }
    checkField(wire.position() <= valueEnd, "complete varints");
  }

  /** Returns whether the value has unread bytes. */
  public boolean hasRemaining() {
    return wire.position() < getValueEnd();
  }

  public String readString() throws IOException {
    checkField(
        isDelimited() && getValueEnd() - valueStart <= MAX_TEXT_BYTES, "text of up to 16 MiB");
    return new String(read(MAX_TEXT_BYTES), StandardCharsets.UTF_8);
  }

  /**
   * Reads at most {@code maxLength} further bytes of a non-varint value. The result is empty at its
   * end.
   */
  public byte[] read(int maxLength) throws IOException {
    wire.skipTo(wire.position());
    return wire.readBytes((int) Math.min(maxLength, getValueEnd() - wire.position()));
  }

  /** Returns a non-varint value as a lazy byte source. */
  public ByteSource sliceValue() {
    checkField(!isVarint(), "bytes");
    return wire.slice(valueStart, getValueEnd());
  }

  /** Returns this whole message as a lazy byte source. */
  public ByteSource sliceMessage() {
    return wire.slice(start, end);
  }

  public ProtobufCursor openMessage() {
    checkField(isDelimited(), "a message");
    return new ProtobufCursor(wire, valueStart, getValueEnd());
  }

  private long getValueEnd() {
    if (valueLength >= 0 && valueLength <= end - valueStart) {
      return valueStart + valueLength;
    }
    if (end < wire.length()) {
      throw wire.createCorruptDataException("a field is longer than the message that holds it");
    }
    throw new InvalidDataException(
        "the file is truncated or damaged: %s bytes are needed at offset %d, but the length is %d",
        Long.toUnsignedString(valueLength), valueStart, end);
  }

  private void checkField(boolean condition, String description) {
    if (!condition) {
      throw wire.createCorruptDataException(
          "field " + getFieldNumber() + " should hold " + description);
    }
  }
}
