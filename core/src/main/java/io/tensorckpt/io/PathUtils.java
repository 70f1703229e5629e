package io.tensorckpt.io;

import java.util.ArrayDeque;
import java.util.Deque;
import java.util.Locale;
import java.util.Optional;
import java.util.stream.Stream;

/**
 * String operations on qualified paths. Hadoop's Path would parse a colon in a name as a scheme.
 */
public final class PathUtils {
  private PathUtils() {}

  public static String getFileName(String path) {
    return path.substring(path.lastIndexOf('/') + 1);
  }

  public static String getParent(String path) {
    return path.substring(0, Math.max(0, path.lastIndexOf('/')));
  }

  public static String resolve(String directory, String relativePath) {
    return directory.endsWith("/") ? directory + relativePath : directory + "/" + relativePath;
  }

  /**
   * Resolves the {@code .} and {@code ..} components of {@code relativePath}. Returns empty if it
   * is absolute, leads outside its directory, or contains a NUL character.
   */
  public static Optional<String> normalizeRelative(String relativePath) {
    Deque<String> parts = new ArrayDeque<>();
    boolean isInsideDirectory = !relativePath.startsWith("/") && relativePath.indexOf('\0') < 0;
    for (String part : relativePath.split("/", -1)) {
      if (part.equals("..")) {
        isInsideDirectory &= parts.pollLast() != null;
      } else if (!part.isEmpty() && !part.equals(".")) {
        parts.add(part);
      }
    }
    return isInsideDirectory ? Optional.of(String.join("/", parts)) : Optional.empty();
  }

  /** Returns the ancestor directories of {@code path}, nearest first. */
  public static Stream<String> listAncestors(String path) {
    return Stream.iterate(getParent(path), directory -> !directory.isEmpty(), PathUtils::getParent);
  }

  /** Returns whether {@code path} is {@code directory} or a descendant of it. */
  public static boolean isWithin(String path, String directory) {
    return path.equals(directory) || path.startsWith(resolve(directory, ""));
  }

  /** Returns the last extension in lower case without its dot, or "" if there is none. */
  public static String getExtension(String path) {
    String name = getFileName(path);
    int dot = name.lastIndexOf('.');
    return dot < 0 ? "" : name.substring(dot + 1).toLowerCase(Locale.ROOT);
  }

  /** Returns the file name without its last extension. */
  public static String getStem(String path) {
    String name = getFileName(path);
    int dot = name.lastIndexOf('.');
    return dot <= 0 ? name : name.substring(0, dot);
  }
}
