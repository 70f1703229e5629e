package io.tensorckpt.format.burn;

import io.tensorckpt.format.burn.RecordTokenizer.Token;
import io.tensorckpt.source.ByteSourceInputStream;
import io.tensorckpt.source.stream.BatchInputStream;
import io.tensorckpt.source.stream.Codec;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.IOException;
import java.io.InputStream;
import java.nio.ByteBuffer;

/**
 * Decodes a list of numbers into tensor elements. For 16-bit floats the numbers are bit patterns.
 */
record ListCodec(RecordSyntax syntax, DType dtype) implements Codec {
  private static final int BUFFER_BYTES = 8 << 10;

  @Override
  public InputStream decode(ByteSourceInputStream stored) throws IOException {
    RecordTokenizer tokens = syntax.createTokenizer(new CountingInput(stored, position -> {}));
    tokens.next();
    return new BatchInputStream(BUFFER_BYTES) {
      private boolean ended;

      @Override
      protected void decodeNextBatch(ByteBuffer destination) throws IOException {
        while (!ended && destination.hasRemaining()) {
          Token token = tokens.next();
          ended = token == Token.END;
          if (!ended) {
            putElement(token, tokens, destination);
          }
        }
      }

      @Override
      public void close() throws IOException {
        tokens.close();
      }
    };
  }

  private void putElement(Token token, RecordTokenizer tokens, ByteBuffer destination)
      throws IOException {
    boolean isFloat = token == Token.FLOAT;
    // JSON has no NaN or infinity, and Burn writes null for both.
    if (dtype == DType.FLOAT32 && (isFloat || token == Token.NIL)) {
      destination.putFloat(isFloat ? tokens.getFloat() : Float.NaN);
    } else if (dtype == DType.FLOAT64 && (isFloat || token == Token.NIL)) {
      destination.putDouble(isFloat ? tokens.getDouble() : Double.NaN);
    } else if (token == (dtype == DType.BOOL ? Token.BOOL : Token.INT)
        && fitsDtype(tokens.getLong())) {
      long value = tokens.getLong();
      for (int i = 0; i < dtype.unitBytes(); i++) {
        destination.put((byte) (value >> (Byte.SIZE * i)));
      }
    } else {
      throw new InvalidDataException(
          "the record is damaged: expected a value of dtype %s, found a %s token that does not fit it",
          dtype, token);
    }
  }

  private boolean fitsDtype(long value) {
    int unusedBits = Long.SIZE - Byte.SIZE * dtype.unitBytes();
    return dtype.kind() == DType.Kind.SIGNED
        ? value << unusedBits >> unusedBits == value
        : value << unusedBits >>> unusedBits == value
            && dtype != DType.FLOAT32
            && dtype != DType.FLOAT64;
  }
}
