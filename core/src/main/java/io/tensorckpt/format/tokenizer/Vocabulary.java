package io.tensorckpt.format.tokenizer;

import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.util.Formatting;
import java.nio.ByteBuffer;
import java.nio.CharBuffer;
import java.nio.charset.CharsetDecoder;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.BitSet;
import java.util.List;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/** A tokenizer's tokens, by id. */
public final class Vocabulary {
  private static final int MAX_SIZE = 1 << 22;

  /** The bytes that byte-level BPE spells as the characters from U+0100 on, in that order. */
  private static final int[] SHIFTED_BYTES =
      IntStream.range(0, 256).filter(Vocabulary::isShifted).toArray();

  private static final char BYTE_LEVEL_SPACE = 'Ġ';
  private static final char SENTENCEPIECE_SPACE = '▁';

  /** In a byte-level vocabulary, far more than one token in this many starts with its space. */
  private static final int BYTE_LEVEL_DIVISOR = 50;

  private final List<@Nullable String> tokens = new ArrayList<>();
  private final BitSet literalIds = new BitSet();
  private int byteLevelSpaceCount;

  Vocabulary() {}

  /** Adds a token in the spelling of the tokenizer's model. */
  void addToken(long id, String token) {
    if (id < 0 || id >= MAX_SIZE) {
      throw InvalidDataException.limitExceeded("the token id %d is not in [0, %d)", id, MAX_SIZE);
    }
    while (tokens.size() <= id) {
      tokens.add(null);
    }
    tokens.set((int) id, token);
    byteLevelSpaceCount += !token.isEmpty() && token.charAt(0) == BYTE_LEVEL_SPACE ? 1 : 0;
  }

  /** Adds a token that is spelled as its text. */
  void addLiteralToken(long id, String text) {
    addToken(id, text);
    literalIds.set((int) id);
  }

  /** Returns the largest id plus 1. */
  public int getSize() {
    return tokens.size();
  }

  /**
   * Returns the text of a token, or null if none has this {@code id}. A byte that is not a whole
   * character is written as in {@code <0xF7>}.
   */
  public @Nullable String findText(long id) {
    String token = id < tokens.size() ? tokens.get((int) id) : null;
    if (token == null || literalIds.get((int) id)) {
      return token;
    }
    return byteLevelSpaceCount * BYTE_LEVEL_DIVISOR > tokens.size()
        ? decodeBytes(token)
        : token.replace(SENTENCEPIECE_SPACE, ' ');
  }

  private static boolean isShifted(int code) {
    return code <= ' ' || (code >= 0x7F && code <= 0xA0) || code == 0xAD;
  }

  private static String decodeBytes(String token) {
    ByteBuffer bytes = ByteBuffer.allocate(token.length());
    for (int i = 0; i < token.length(); i++) {
      char code = token.charAt(i);
      if (code >= 256 + SHIFTED_BYTES.length || isShifted(code)) {
        return token;
      }
      bytes.put((byte) (code < 256 ? code : SHIFTED_BYTES[code - 256]));
    }
    bytes.flip();
    CharBuffer text = CharBuffer.allocate("<0x00>".length() * token.length());
    CharsetDecoder decoder = StandardCharsets.UTF_8.newDecoder();
    while (decoder.decode(bytes, text, true).isError()) {
      text.put(Formatting.format("<0x%02X>", bytes.get()));
    }
    return text.flip().toString();
  }
}
