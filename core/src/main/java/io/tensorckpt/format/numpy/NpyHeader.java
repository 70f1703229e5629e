package io.tensorckpt.format.numpy;

import io.tensorckpt.source.ByteSourceInputStream;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import java.io.EOFException;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.Objects;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;

/**
 * The header of an {@code .npy} file: a Python dict with three keys, parsed by pattern and never
 * evaluated.
 */
record NpyHeader(String descr, boolean fortranOrder, Shape shape) {
  static final String MAGIC = "\u0093NUMPY";

  /** NumPy's own default limit is about a hundredth of this. */
  private static final int MAX_BYTES = 1 << 20;

  private static final Pattern DESCR = compileFieldPattern("descr", "(?:['\"]([^'\"]*)['\"]|\\[)");
  private static final Pattern ORDER = compileFieldPattern("fortran_order", "(True|False)");
  private static final Pattern SHAPE =
      compileFieldPattern("shape", "[(\\[]([^)\\]]{0,2000}+)[)\\]]");
  private static final Pattern DIMENSION = Pattern.compile("(-?\\d{1,18})L?");

  private static Pattern compileFieldPattern(String key, String value) {
    return Pattern.compile("['\"]" + key + "['\"]\\s*+:\\s*+" + value);
  }

  /** Consumes the signature's length of input, and returns whether it was the signature. */
  static boolean skipMagic(ByteSourceInputStream in) throws IOException {
    String match = new String(in.readNBytes(MAGIC.length()), StandardCharsets.ISO_8859_1);
    if (match.length() < MAGIC.length() && MAGIC.startsWith(match)) {
      throw new EOFException();
    }
    return match.equals(MAGIC);
  }

  /** Reads what follows the signature. */
  static NpyHeader read(ByteSourceInputStream in) throws IOException {
    int major = in.readUnsignedByte();
    int minor = in.readUnsignedByte();
    if (major < 1 || major > 3) {
      throw InvalidDataException.unsupported(
          "version %d.%d of the .npy format is unsupported", major, minor);
    }
    int length = major == 1 ? in.readUnsignedShort() : in.readInt();
    if (length < 0 || length > MAX_BYTES) {
      throw createCorruptHeaderException();
    }
    String text = new String(in.readBytes(length), StandardCharsets.ISO_8859_1);
    String descr = matchField(DESCR, text);
    if (descr == null) {
      throw InvalidDataException.unsupported("a structured NumPy dtype (records) is unsupported");
    }
    return new NpyHeader(
        descr,
        "True".equals(matchField(ORDER, text)),
        parseShape(Objects.requireNonNull(matchField(SHAPE, text))));
  }

  boolean isObjectArray() {
    return descr.matches("[<>|=]?O\\d*");
  }

  private static @Nullable String matchField(Pattern field, String header) {
    Matcher match = field.matcher(header);
    if (!match.find()) {
      throw createCorruptHeaderException();
    }
    return match.group(1);
  }

  private static Shape parseShape(String tuple) {
    String[] items = tuple.isBlank() ? new String[0] : tuple.strip().split(",", 0);
    long[] dims = new long[Shape.checkRank(items.length)];
    for (int i = 0; i < dims.length; i++) {
      Matcher number = DIMENSION.matcher(items[i].strip());
      if (!number.matches()) {
        throw createCorruptHeaderException();
      }
      dims[i] = Long.parseLong(number.group(1));
    }
    return Shape.of(dims);
  }

  private static InvalidDataException createCorruptHeaderException() {
    return new InvalidDataException("the .npy header is damaged");
  }
}
