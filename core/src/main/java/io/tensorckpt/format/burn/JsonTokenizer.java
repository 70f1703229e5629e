package io.tensorckpt.format.burn;

import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.JsonProcessingException;
import com.fasterxml.jackson.core.JsonToken;
import com.fasterxml.jackson.core.StreamReadFeature;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.EOFException;
import java.io.IOException;
import java.io.InputStream;

final class JsonTokenizer implements RecordTokenizer {
  private static final JsonFactory FACTORY =
      JsonFactory.builder().enable(StreamReadFeature.USE_FAST_DOUBLE_PARSER).build();

  private final JsonParser parser;

  JsonTokenizer(InputStream in) throws IOException {
    this.parser = FACTORY.createParser(in);
  }

  @Override
  public Token next() throws IOException {
    JsonToken token;
    try {
      token = parser.nextToken();
      parser.finishToken();
    } catch (JsonProcessingException e) {
      throw new InvalidDataException(
          "the record is truncated or invalid JSON: %s", e.getOriginalMessage());
    }
    if (token == null) {
      throw new EOFException();
    }
    return switch (token) {
      case START_OBJECT -> Token.MAP;
      case START_ARRAY -> Token.LIST;
      case END_OBJECT, END_ARRAY -> Token.END;
      case VALUE_TRUE, VALUE_FALSE -> Token.BOOL;
      case VALUE_NUMBER_INT -> Token.INT;
      case VALUE_NUMBER_FLOAT -> Token.FLOAT;
      case FIELD_NAME, VALUE_STRING -> Token.TEXT;
      default -> Token.NIL;
    };
  }

  @Override
  public long getStartOffset() {
    return getEndOffset() - 1;
  }

  @Override
  public long getEndOffset() {
    return parser.currentLocation().getByteOffset();
  }

  @Override
  public long getLong() throws IOException {
    if (parser.currentToken().isBoolean()) {
      return parser.getBooleanValue() ? 1 : 0;
    }
    return parser.getNumberType() == JsonParser.NumberType.BIG_INTEGER
        ? parser.getBigIntegerValue().longValue()
        : parser.getLongValue();
  }

  @Override
  public float getFloat() throws IOException {
    return parser.getFloatValue();
  }

  @Override
  public double getDouble() throws IOException {
    return parser.getDoubleValue();
  }

  @Override
  public String getText() throws IOException {
    return parser.getText();
  }

  @Override
  public void close() throws IOException {
    parser.close();
  }
}
