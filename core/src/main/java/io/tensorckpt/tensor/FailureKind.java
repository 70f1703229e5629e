package io.tensorckpt.tensor;

import java.util.Locale;

/** The cause of a read failure. Error handling depends on this, never on the message. */
public enum FailureKind {
  /** A file is damaged, truncated or missing from its checkpoint. */
  CORRUPT,
  /** A directory or glob contains no checkpoint. */
  NOT_FOUND,
  /** The file may be valid, but its format or a feature of it is not supported. */
  UNSUPPORTED,
  /** The input exceeds a limit or the available memory. */
  LIMIT,
  /** A pickle that is parsed only when its tensor is read could run code in Python. */
  UNSAFE,

  /** An option cannot be applied to the input. */
  REFUSED,
  /** Access was denied, the storage did not respond, or the file changed while it was read. */
  UNAVAILABLE,
  /** A bug in this program. */
  INTERNAL;

  @Override
  public String toString() {
    return name().toLowerCase(Locale.ROOT);
  }
}
