package io.tensorckpt.io;

import java.io.IOException;

/** A file system or disk failure, which does not imply that the file's content is invalid. */
public final class StorageException extends IOException {
  private static final long serialVersionUID = 1;

  public StorageException(Exception cause) {
    super(cause.getMessage(), cause);
  }
}
