package io.tensorckpt.streaming;

import io.tensorckpt.io.PathUtils;
import java.util.Collection;
import java.util.HashMap;
import java.util.HashSet;
import java.util.Map;
import java.util.Set;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Stream;

/** Recognizes the names that trainers and copy tools use until a write is complete. */
final class TemporaryNames {
  /** Those of transformers, TensorFlow, Hadoop, gsutil, rclone, browsers and download clients. */
  private static final Pattern KNOWN_NAME =
      Pattern.compile(
          "(?i)tmp-checkpoint-\\d+|.+-\\d+_temp(_[0-9a-f]{32})?"
              + "|.+\\.(te?mp|part|partial|filepart|incomplete|crdownload|gstmp|_copying_)");

  /** A word that may mark a temporary name. Before a number, "temp" is a temperature. */
  private static final Pattern MARKER =
      Pattern.compile(
          "(?i)^(tmp|temp(?![-_.]\\d)|incomplete)[-_.]|[-_.](te?mp|incomplete)(?=$|\\.[a-z])");

  private static final Pattern NUMBER = Pattern.compile("\\d+");

  private final String root;

  /** The names in each directory, with each number replaced by 0. */
  private final Map<String, Set<String>> patternsByDirectory = new HashMap<>();

  /** The directories that have a subdirectory with a number, as a run has. */
  private final Set<String> runDirectories = new HashSet<>();

  /**
   * @param root the directory that the user named; its own path is never temporary
   * @param listedPaths all files under it
   */
  TemporaryNames(String root, Collection<String> listedPaths) {
    this.root = root;
    for (String file : listedPaths) {
      listPathsBelowRoot(file)
          .forEach(path -> {
            String name = PathUtils.getFileName(path);
            patternsByDirectory
                .computeIfAbsent(PathUtils.getParent(path), key -> new HashSet<>())
                .add(maskNumbers(name));
            if (!path.equals(file) && NUMBER.matcher(name).find()) {
              runDirectories.add(PathUtils.getParent(path));
            }
          });
    }
  }

  /** Returns whether {@code file}, or a directory between it and the root, is temporary. */
  boolean isTemporary(String file) {
    return listPathsBelowRoot(file).anyMatch(path -> hasTemporaryName(path, path.equals(file)));
  }

  /** A marker counts only if the name without it is that of a sibling, up to its numbers. */
  private boolean hasTemporaryName(String path, boolean isFile) {
    String name = PathUtils.getFileName(path);
    if (KNOWN_NAME.matcher(name).matches()) {
      return true;
    }
    Matcher marker = MARKER.matcher(name);
    if (!marker.find()) {
      return false;
    }
    String finalName = marker.replaceFirst("");
    return (isFile || (NUMBER.matcher(finalName).find() && !runDirectories.contains(path)))
        && patternsByDirectory
            .getOrDefault(PathUtils.getParent(path), Set.of())
            .contains(maskNumbers(finalName));
  }

  /**
   * Returns whether {@code newPath} is {@code oldPath} with characters removed from its names, as
   * when a writer drops a random suffix.
   */
  static boolean isFinalPath(String oldPath, String newPath) {
    int matchedLength = 0;
    for (int i = 0; i < oldPath.length() && matchedLength < newPath.length(); i++) {
      if (oldPath.charAt(i) == newPath.charAt(matchedLength)) {
        matchedLength++;
      }
    }
    return matchedLength == newPath.length()
        && PathUtils.listAncestors(oldPath).count() == PathUtils.listAncestors(newPath).count();
  }

  private Stream<String> listPathsBelowRoot(String file) {
    return Stream.concat(Stream.of(file), PathUtils.listAncestors(file))
        .takeWhile(path -> path.length() > root.length());
  }

  private static String maskNumbers(String name) {
    return NUMBER.matcher(name).replaceAll("0");
  }
}
