package io.tensorckpt.format.burn;

import io.tensorckpt.format.burn.RecordTokenizer.Token;
import java.util.Set;

/** A summary of a parsed value, sufficient to decide whether the enclosing map is a tensor. */
sealed interface RecordValue {
  RecordValue OTHER = new Other();

  record Other() implements RecordValue {}

  record Text(String text) implements RecordValue {}

  /** A map with one entry, which is how an enum variant with content is serialized. */
  record Variant(String tag) implements RecordValue {}

  record Binary(long start, long end) implements RecordValue {}

  /**
   * A list that contains only numbers, booleans and nulls.
   *
   * @param leadingIntegers the leading integers, at most one more than the maximum rank
   * @param bitwiseOr the bitwise OR of all integers
   */
  record NumberList(
      long start,
      long end,
      long count,
      Set<Token> tokenTypes,
      long[] leadingIntegers,
      long bitwiseOr)
      implements RecordValue {
    boolean areIntegers() {
      return tokenTypes.isEmpty() || tokenTypes.equals(Set.of(Token.INT));
    }
  }
}
