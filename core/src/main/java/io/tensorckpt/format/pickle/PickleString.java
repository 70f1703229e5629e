package io.tensorckpt.format.pickle;

import io.tensorckpt.io.ReadSession;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.ByteSourceInputStream;
import io.tensorckpt.source.ConcatenatedSource;
import io.tensorckpt.source.stream.DecodedSource;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.util.List;
import java.util.Objects;
import org.jspecify.annotations.Nullable;

/** A text or byte string with its location. Only a short one is loaded eagerly. */
record PickleString(
    @Nullable Origin origin,
    long offset,
    long storedLength,
    StringEncoding encoding,
    @Nullable String cachedValue) {
  static final PickleString EMPTY = new PickleString(null, 0, 0, StringEncoding.BYTES, "");

  /** A longer name or metadata value is truncated. */
  private static final int MAX_LOADED = 1 << 20;

  record Origin(ReadSession session, ByteSource bytes) {}

  boolean contentEquals(String text) {
    return text.equals(cachedValue);
  }

  boolean isBinary() {
    return encoding == StringEncoding.BYTES;
  }

  String readValue() throws IOException {
    if (cachedValue != null || origin == null) {
      return Objects.requireNonNull(cachedValue);
    }
    int count = (int) Math.min(storedLength, MAX_LOADED);
    String text = encoding.decodeText(origin.bytes.read(origin.session, offset, count).array());
    return count < storedLength ? text + "..." : text;
  }

  /** Returns whether a metadata entry omits some or all of the content. */
  boolean isOpaque() {
    return isBinary() || storedLength > MAX_LOADED;
  }

  /** Returns the decoded bytes, given their {@code length}. */
  ByteSource toDecodedBytes(long length) {
    if (encoding.isVerbatim() ? length != storedLength : length > storedLength) {
      throw new InvalidDataException(
          "the pickle is damaged: %d bytes are needed, but %d are stored", length, storedLength);
    }
    return encoding.isVerbatim()
        ? getStoredBytes()
        : new DecodedSource(getStoredBytes(), encoding, length);
  }

  /** Returns the decoded bytes. An encoded string is read once to compute their length. */
  ByteSource toDecodedBytes() throws IOException {
    if (encoding.isVerbatim() || origin == null) {
      return getStoredBytes();
    }
    InputStream in = encoding.decode(new ByteSourceInputStream(origin.session, getStoredBytes()));
    return toDecodedBytes(in.transferTo(OutputStream.nullOutputStream()));
  }

  ByteSource getStoredBytes() {
    return origin == null
        ? ConcatenatedSource.of(List.of())
        : origin.bytes.slice(offset, storedLength);
  }
}
