package io.tensorckpt.format.gguf;

import io.tensorckpt.format.HeaderContext;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.IOException;
import java.util.HashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Set;
import java.util.StringJoiner;
import java.util.function.Consumer;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;

/**
 * Parses the key-value section. Every key becomes a metadata entry, and those that affect how
 * tensors are read are retained.
 */
final class GgufMetadata {
  private static final Pattern RETAINED_KEY =
      Pattern.compile(
          "general\\.(alignment|architecture)|split\\.(no|count|tensors\\.count)"
              + "|llama\\.attention\\.head_count(_kv)?");

  /** The size of a key length, a type and a one-byte value. */
  private static final int MIN_KEY_BYTES = 13;

  /** The entry for a longer array, such as a vocabulary, shows this many elements and the count. */
  private static final int MAX_DISPLAYED_ELEMENTS = 16;

  private static final Set<String> UNSET_VALUES = Set.of("0", "0.0", "-0.0", "false", "[]");

  /** The value types, in the order of their codes. */
  private enum Type {
    UINT8(1),
    INT8(1),
    UINT16(2),
    INT16(2),
    UINT32(4),
    INT32(4),
    FLOAT32(4),
    BOOL(1),
    STRING(8),
    ARRAY(12),
    UINT64(8),
    INT64(8),
    FLOAT64(8);

    /** The encoded size. For a string or an array, the size of an empty one. */
    final int byteCount;

    Type(int bytes) {
      this.byteCount = bytes;
    }

    String toLabel() {
      return name().toLowerCase(Locale.ROOT);
    }
  }

  private record Value(String type, String text) {
    /** Returns false for an empty string, an empty array, zero and false. */
    boolean isSet() {
      return type.equals(Type.STRING.toLabel()) ? !text.isEmpty() : !UNSET_VALUES.contains(text);
    }
  }

  private final HeaderInput in;
  private final HeaderContext context;
  private final @Nullable Consumer<String> tokenConsumer;
  private final Map<String, String> retainedValues = new HashMap<>();
  private final Set<String> keysToValidate = new LinkedHashSet<>();

  /**
   * Reads all keys from {@code in}.
   *
   * @param tokenConsumer receives the vocabulary in order; null to skip it
   */
  GgufMetadata(HeaderInput in, HeaderContext context, @Nullable Consumer<String> tokenConsumer)
      throws IOException {
    this.tokenConsumer = tokenConsumer;
    this.in = in;
    this.context = context;
    for (long remaining = in.readCount(MIN_KEY_BYTES, "keys"); remaining > 0; remaining--) {
      readKey();
    }
  }

  /** Returns the value of a retained key, or "" if it is absent. */
  String getString(String key) {
    return retainedValues.getOrDefault(key, "");
  }

  long getLong(String key, long defaultValue) {
    try {
      return retainedValues.containsKey(key) ? Long.parseLong(getString(key)) : defaultValue;
    } catch (NumberFormatException e) {
      throw new InvalidDataException(
          "the file is damaged: %s is '%.40s', not an integer", key, getString(key));
    }
  }

  List<String> findUnknownKeys() {
    return KnownKeys.findUnknownKeys(getString("general.architecture"), keysToValidate);
  }

  private void readKey() throws IOException {
    String key = in.readName();
    Type type = readType();
    boolean isRetained = RETAINED_KEY.matcher(key).matches();
    boolean needsValidation = !KnownKeys.isInKnownNamespace(key);
    if (tokenConsumer != null && key.equals("tokenizer.ggml.tokens")) {
      readTokens(type, tokenConsumer);
    } else if (isRetained || needsValidation || context.areEntriesRequested()) {
      Value value = readValue(type, 0);
      context.output().addEntry(key, value.type, value.text);
      if (isRetained) {
        retainedValues.put(key, value.text);
      }
      if (needsValidation && value.isSet()) {
        keysToValidate.add(key);
      }
    } else {
      skipValues(type, 1, 0);
    }
  }

  private void readTokens(Type type, Consumer<String> consumer) throws IOException {
    if (type != Type.ARRAY || readType() != Type.STRING) {
      throw new InvalidDataException("tokenizer.ggml.tokens is not an array of strings");
    }
    for (long remaining = in.readCount(Type.STRING.byteCount, "tokens");
        remaining > 0;
        remaining--) {
      consumer.accept(in.readString());
    }
  }

  private Type readType() throws IOException {
    long code = in.readUnsignedInt();
    Type[] types = Type.values();
    if (code >= types.length) {
      throw new InvalidDataException("the file is damaged: a key has the unknown type %d", code);
    }
    return types[(int) code];
  }

  private Value readValue(Type type, int depth) throws IOException {
    if (type != Type.ARRAY) {
      return new Value(type.toLabel(), type == Type.STRING ? in.readString() : readNumber(type));
    }
    context.limits().checkDepth(depth + 1L);
    Type element = readType();
    long count = in.readCount(element.byteCount, "array elements");
    long displayedCount = Math.min(count, MAX_DISPLAYED_ELEMENTS);
    StringJoiner text = new StringJoiner(", ", "[", "]");
    for (long i = 0; i < displayedCount; i++) {
      String elementText = readValue(element, depth + 1).text;
      text.add(
          element == Type.STRING
              ? '"' + elementText.replaceAll("[\"\\\\]", "\\\\$0") + '"'
              : elementText);
    }
    if (displayedCount < count) {
      skipValues(element, count - displayedCount, depth + 1);
      text.add("... " + count + " in all");
    }
    return new Value("array<" + element.toLabel() + ">", text.toString());
  }

  private String readNumber(Type type) throws IOException {
    long bits = in.readInteger(type.byteCount);
    int unusedBits = Long.SIZE - Byte.SIZE * type.byteCount;
    return switch (type) {
      case BOOL -> Boolean.toString(bits != 0);
      case FLOAT32 -> Float.toString(Float.intBitsToFloat((int) bits));
      case FLOAT64 -> Double.toString(Double.longBitsToDouble(bits));
      case INT8, INT16, INT32, INT64 -> Long.toString(bits << unusedBits >> unusedBits);
      default -> Long.toUnsignedString(bits);
    };
  }

  private void skipValues(Type type, long count, int depth) throws IOException {
    if (type == Type.STRING) {
      for (long i = 0; i < count; i++) {
        in.skip(in.readStringLength());
      }
    } else if (type == Type.ARRAY) {
      context.limits().checkDepth(depth + 1L);
      for (long i = 0; i < count; i++) {
        Type element = readType();
        skipValues(element, in.readCount(element.byteCount, "array elements"), depth + 1);
      }
    } else {
      in.skip(count * type.byteCount);
    }
  }
}
