package io.tensorckpt.format.paddle;

import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.JsonToken;
import io.tensorckpt.format.HeaderContext;
import io.tensorckpt.format.Json;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.IOException;
import java.util.HashMap;
import java.util.Map;
import java.util.function.Consumer;

/**
 * Parses Paddle 3's JSON program. Its stored variables are the parameters and the persistable
 * inputs.
 */
record PirProgram(HeaderContext context, Consumer<String> variableConsumer) {
  private static final String PARAMETER = "p";
  private static final String INPUT = "1.data";

  /** The key for an unnamed attribute. A parameter's only unnamed attribute is its name. */
  private static final String UNNAMED = "";

  static void read(HeaderContext context, ByteSource bytes, Consumer<String> variableConsumer)
      throws IOException {
    Json.parse(
        context.openInput(bytes),
        "the program",
        new PirProgram(context, variableConsumer)::readDocument);
  }

  private void readDocument(JsonParser parser) throws IOException {
    while (Json.nextField(parser)) {
      if (parser.currentName().equals("base_code")) {
        Json.requireToken(parser, JsonToken.START_OBJECT, "base_code");
        while (Json.nextField(parser)) {
          if (parser.currentName().equals("version")) {
            context.output().addEntry("version", "int", parser.getText());
          }
          parser.skipChildren();
        }
      } else if (parser.currentName().equals("program")) {
        readNode(parser, 0);
      } else {
        parser.skipChildren();
      }
    }
  }

  /** Reads a program, region, block or operation, and its children. */
  private void readNode(JsonParser parser, int depth) throws IOException {
    context.limits().checkDepth(depth);
    Json.requireToken(parser, JsonToken.START_OBJECT, "program");
    String kind = "";
    Map<String, String> attributes = new HashMap<>();
    while (Json.nextField(parser)) {
      switch (parser.currentName()) {
        case "#" -> kind = Json.readString(parser, "operation");
        case "A", "OA" -> readAttributes(parser, attributes);
        case "regions", "blocks", "ops" -> {
          Json.requireToken(parser, JsonToken.START_ARRAY, "program");
          while (parser.nextToken() != JsonToken.END_ARRAY) {
            readNode(parser, depth + 1);
          }
        }
        default -> parser.skipChildren();
      }
    }
    if (kind.equals(PARAMETER)
        || (kind.equals(INPUT) && "true".equals(attributes.get("persistable")))) {
      String name = attributes.get(kind.equals(PARAMETER) ? UNNAMED : "name");
      if (name == null) {
        throw new InvalidDataException("the program is damaged: a parameter has no name");
      }
      variableConsumer.accept(name);
    }
  }

  private static void readAttributes(JsonParser parser, Map<String, String> attributes)
      throws IOException {
    if (!parser.isExpectedStartArrayToken()) {
      parser.skipChildren();
      return;
    }
    while (parser.nextToken() != JsonToken.END_ARRAY) {
      if (parser.currentToken() == JsonToken.VALUE_STRING) {
        attributes.put(UNNAMED, parser.getText());
      } else if (parser.isExpectedStartObjectToken()) {
        String name = "";
        String value = "";
        while (Json.nextField(parser)) {
          if (parser.currentName().equals("N")) {
            name = Json.readString(parser, "attribute name");
          } else {
            value = readLastDataField(parser);
          }
        }
        attributes.put(name, value);
      } else {
        parser.skipChildren();
      }
    }
  }

  /**
   * Returns the last "D" field of an attribute value, which is nested one level deeper in a list.
   */
  private static String readLastDataField(JsonParser parser) throws IOException {
    String datum = "";
    int depth = parser.currentToken().isStructStart() ? 1 : 0;
    while (depth > 0) {
      JsonToken token = parser.nextToken();
      depth += token.isStructStart() ? 1 : token.isStructEnd() ? -1 : 0;
      if (token.isScalarValue() && "D".equals(parser.currentName())) {
        datum = parser.getText();
      }
    }
    return datum;
  }
}
