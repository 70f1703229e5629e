package io.tensorckpt.format.pickle;

import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import java.io.IOException;
import java.util.Arrays;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** Typed accessors for pickle values. A value of another type is reported as a corrupt file. */
public final class PickleValues {
  private PickleValues() {}

  public static <T> T cast(Class<T> type, Object value, String description) {
    if (!type.isInstance(value)) {
      throw new InvalidDataException("the pickle is damaged: %s was expected", description);
    }
    return type.cast(value);
  }

  public static Object getItem(List<Object> items, int index) {
    if (index >= items.size()) {
      throw new InvalidDataException(
          "the pickle is damaged: a call or tuple has too few items: expected at least %d, found %d",
          index + 1, items.size());
    }
    return items.get(index);
  }

  public static long asLong(Object value) {
    return cast(Long.class, value, "an integer");
  }

  public static String asString(Object value) throws IOException {
    return cast(PickleString.class, value, "a string").readValue();
  }

  /** Returns the items of a tuple, a list or a {@code torch.Size}. */
  public static List<Object> asSequence(Object value) {
    PickleNode node = PickleNode.from(value);
    return (node.getCalleeName().equals("torch.Size") ? PickleNode.from(node.getArgument(0)) : node)
        .items();
  }

  public static Shape asShape(Object value) {
    return Shape.of(asLongArray(value));
  }

  static long[] asLongArray(Object value) {
    List<Object> items = asSequence(value);
    long[] integers = new long[Shape.checkRank(items.size())];
    Arrays.setAll(integers, i -> asLong(items.get(i)));
    return integers;
  }

  /** Protocols 0 and 1 encode booleans as integers. */
  static boolean isTrue(@Nullable Object value) {
    return Boolean.TRUE.equals(value) || Long.valueOf(1).equals(value);
  }

  /** Unwraps a byte string from the encoding of any protocol. */
  static PickleString asByteString(Object value) {
    Object inner = value;
    if (inner instanceof PickleNode call && call.getCalleeName().equals("builtins.bytearray")) {
      inner = call.arguments.isEmpty() ? PickleString.EMPTY : getLatin1Argument(call);
    }
    if (inner instanceof PickleNode call && call.getCalleeName().equals("_codecs.encode")) {
      inner = getLatin1Argument(call);
    } else if (inner instanceof PickleNode call && call.getCalleeName().equals("builtins.bytes")) {
      inner = PickleString.EMPTY;
    }
    return cast(PickleString.class, inner, "a byte string");
  }

  /** With another encoding, Python would get other bytes than the ones that are inspected here. */
  private static Object getLatin1Argument(PickleNode call) {
    if (call.arguments.size() > 1
        && !(call.getArgument(1) instanceof PickleString encoding
            && (encoding.contentEquals("latin1") || encoding.contentEquals("latin-1")))) {
      throw new InvalidDataException(
          "the pickle is damaged: a byte string is not encoded as Latin-1");
    }
    return call.getArgument(0);
  }
}
