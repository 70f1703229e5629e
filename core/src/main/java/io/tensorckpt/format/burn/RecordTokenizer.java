package io.tensorckpt.format.burn;

import java.io.Closeable;
import java.io.IOException;

/** A token stream over a MessagePack or JSON record. Map keys are TEXT tokens. */
interface RecordTokenizer extends Closeable {
  enum Token {
    MAP,
    LIST,
    END,
    NIL,
    BOOL,
    INT,
    FLOAT,
    TEXT,
    BINARY
  }

  /** Advances to the next token. Throws {@code EOFException} at the end of the input. */
  Token next() throws IOException;

  /** Returns the offset of the current LIST, or of the content of the current BINARY. */
  long getStartOffset();

  /** Returns the offset after the current token. */
  long getEndOffset();

  /** Returns the low 64 bits of an INT, or a BOOL as 0 or 1. */
  long getLong() throws IOException;

  float getFloat() throws IOException;

  double getDouble() throws IOException;

  /** Returns the current TEXT, BOOL, INT or FLOAT as a string. */
  String getText() throws IOException;
}
