package io.tensorckpt.format.pickle;

import io.tensorckpt.source.ByteSourceInputStream;
import io.tensorckpt.source.stream.Codec;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.nio.charset.StandardCharsets;

/** The encodings of a pickle string. As a codec, each decodes one character to one byte. */
enum StringEncoding implements Codec {
  BYTES,
  /** Python 2's {@code str}, which may be text or bytes. */
  STR,
  /** Python 2's {@code str} with backslash escapes, in protocol 0. */
  ESCAPED_STR,
  UTF8,
  /** Latin-1 with escapes for all other characters, in protocol 0. */
  ESCAPED_UNICODE;

  boolean isVerbatim() {
    return this == BYTES || this == STR;
  }

  String decodeText(byte[] stored) throws IOException {
    if (this == ESCAPED_STR || this == ESCAPED_UNICODE) {
      StringBuilder text = new StringBuilder();
      InputStream in = new ByteArrayInputStream(stored);
      for (int c = readCodePoint(in); c >= 0; c = readCodePoint(in)) {
        text.appendCodePoint(c);
      }
      return this == ESCAPED_UNICODE
          ? text.toString()
          : STR.decodeText(text.toString().getBytes(StandardCharsets.ISO_8859_1));
    }
    return new String(stored, StandardCharsets.UTF_8);
  }

  @Override
  public InputStream decode(ByteSourceInputStream stored) {
    return new InputStream() {
      @Override
      public int read() throws IOException {
        int character = readCodePoint(stored);
        if (character > 0xFF) {
          throw createInvalidCharacterException();
        }
        return character;
      }

      @Override
      public int read(byte[] destination, int offset, int length) throws IOException {
        for (int count = 0; count < length; count++) {
          int next = read();
          if (next < 0) {
            return count == 0 ? -1 : count;
          }
          destination[offset + count] = (byte) next;
        }
        return length;
      }
    };
  }

  private int readCodePoint(InputStream in) throws IOException {
    int first = in.read();
    if (this == UTF8) {
      return first < 0x80 ? first : (first & 0x3F) << 6 | (in.read() & 0x3F);
    }
    if (first != '\\' || isVerbatim()) {
      return first;
    }
    int escape = in.read();
    return switch (escape) {
      case 'x' -> readHexEscape(in, 2);
      case 'u' -> readHexEscape(in, 4);
      case 'U' -> readHexEscape(in, 8);
      case 'n' -> '\n';
      case 'r' -> '\r';
      case 't' -> '\t';
      case '\\', '\'', '"' -> escape;
      default -> throw createInvalidCharacterException();
    };
  }

  private static int readHexEscape(InputStream in, int digits) throws IOException {
    int value = 0;
    for (int i = 0; i < digits; i++) {
      value = value << 4 | Character.digit(in.read(), 16);
      if (!Character.isValidCodePoint(value)) {
        throw createInvalidCharacterException();
      }
    }
    return value;
  }

  private static InvalidDataException createInvalidCharacterException() {
    return new InvalidDataException("the pickle is damaged: a string holds an invalid character");
  }
}
