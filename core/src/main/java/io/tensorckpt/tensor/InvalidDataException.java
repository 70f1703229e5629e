package io.tensorckpt.tensor;

import java.util.Locale;

/** Invalid input, with a message for the user. A caller that knows the file adds its path. */
@SuppressWarnings("AnnotateFormatMethod")
public final class InvalidDataException extends IllegalArgumentException {
  private static final long serialVersionUID = 1;
  private final FailureKind kind;

  public InvalidDataException(String format, Object... arguments) {
    this(FailureKind.CORRUPT, format, arguments);
  }

  public InvalidDataException(FailureKind kind, String format, Object... arguments) {
    super(String.format(Locale.ROOT, format, arguments));
    this.kind = kind;
  }

  public static InvalidDataException unsupported(String format, Object... arguments) {
    return new InvalidDataException(FailureKind.UNSUPPORTED, format, arguments);
  }

  public static InvalidDataException limitExceeded(String format, Object... arguments) {
    return new InvalidDataException(FailureKind.LIMIT, format, arguments);
  }

  public static InvalidDataException invalidArgument(String format, Object... arguments) {
    return new InvalidDataException(FailureKind.REFUSED, format, arguments);
  }

  /** Returns the error for a {@code value} that {@code dtype} cannot represent. */
  public static InvalidDataException outOfRange(Object value, DType dtype) {
    return new InvalidDataException("the value %s is outside the range of %s", value, dtype);
  }

  public FailureKind kind() {
    return kind;
  }

  public InvalidDataException withTensorName(String name) {
    String message = String.valueOf(getMessage());
    String prefix = "tensor '" + name + "': ";
    return message.startsWith(prefix)
        ? this
        : new InvalidDataException(kind, "%s", prefix + message);
  }
}
