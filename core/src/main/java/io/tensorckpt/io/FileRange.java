package io.tensorckpt.io;

import java.io.Serializable;

/** A byte range of a file. */
public record FileRange(StoredFile file, long offset, long length) implements Serializable {
  public long end() {
    return offset + length;
  }

  boolean contains(StoredFile other, long position) {
    return position >= offset && position < end() && file.equals(other);
  }
}
