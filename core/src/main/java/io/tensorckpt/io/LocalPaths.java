package io.tensorckpt.io;

import java.io.IOException;
import java.net.URI;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.InvalidPathException;
import java.nio.file.Path;
import java.util.HexFormat;
import java.util.Objects;
import org.jspecify.annotations.Nullable;

/**
 * Converts between qualified paths and {@link Path}. In the C locale, which is common on clusters,
 * the JDK encodes file names as ASCII, so other names are converted through a URI, as UTF-8.
 */
public final class LocalPaths {
  private static final String SCHEME = "file:";
  private static final char REPLACEMENT_CHARACTER = '\uFFFD';

  private LocalPaths() {}

  public static boolean isLocal(String path) {
    return path.startsWith(SCHEME);
  }

  /**
   * Prefers {@code $HOME}, as a shell does. The JVM's {@code user.home} comes from the password
   * file, which may not have a container's user.
   */
  static String getHomeDirectory() {
    return Objects.requireNonNullElse(System.getenv("HOME"), System.getProperty("user.home"));
  }

  public static Path toPath(String qualified) {
    String text = qualified.substring(SCHEME.length());
    try {
      return Path.of(text);
    } catch (InvalidPathException unmappable) {
      String escaped =
          HexFormat.of().withPrefix("%").formatHex(text.getBytes(StandardCharsets.UTF_8));
      return Path.of(URI.create("file://" + escaped.replace("%2f", "/")));
    }
  }

  /**
   * Qualifies an absolute path and resolves {@code .} and {@code ..} as the OS does: the parent of
   * a symbolic link is the parent of its target.
   */
  static String normalize(String absolute) throws IOException {
    String path = SCHEME;
    for (String name : absolute.split("/", -1)) {
      if (name.equals("..")) {
        boolean isLink = Files.isSymbolicLink(toPath(path));
        String resolved = isLink ? toQualifiedPath(toPath(path).toRealPath()) : path;
        path = resolved.contains("/") ? PathUtils.getParent(resolved) : resolved;
      } else if (!name.isEmpty() && !name.equals(".")) {
        path += "/" + name;
      }
    }
    return path.equals(SCHEME) ? SCHEME + "/" : path;
  }

  /**
   * Returns the direct target of a symbolic link, or null if {@code path} is not a readable one.
   */
  public static @Nullable String readLink(String path) {
    Path link = toPath(path);
    try {
      return Files.isSymbolicLink(link)
          ? normalize(
              toQualifiedPath(
                      link.resolveSibling(".").toRealPath().resolve(Files.readSymbolicLink(link)))
                  .substring(SCHEME.length()))
          : null;
    } catch (IOException e) {
      return null;
    }
  }

  static String toQualifiedPath(Path absolute) {
    String text = absolute.toString();
    return SCHEME
        + (text.indexOf(REPLACEMENT_CHARACTER) < 0
            ? text
            : absolute.toUri().getPath().replaceFirst("/$", ""));
  }
}
