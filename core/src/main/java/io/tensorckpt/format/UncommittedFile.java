package io.tensorckpt.format;

import io.tensorckpt.io.StoredFile;
import java.io.Serializable;

/**
 * A file that an unfinished write has yet to commit or delete. Discovery skips it.
 *
 * @param name the path relative to the directory of the file that lists it
 * @param version a prefix of {@code LENGTH@SECONDS}, which distinguishes it from a later file of
 *     the same name
 */
public record UncommittedFile(String name, String version) implements Serializable {
  /** The value of the {@code format} column in the {@code files} view. */
  public static final String FORMAT = "leftover";

  public static UncommittedFile ofLength(String name, long length) {
    return new UncommittedFile(name, length + "@");
  }

  public boolean matches(StoredFile file) {
    return (file.length() + "@" + file.modificationTime() / 1000).startsWith(version);
  }
}
