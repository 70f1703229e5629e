package io.tensorckpt.io;

import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.TreeSet;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.apache.hadoop.fs.GlobExpander;
import org.apache.hadoop.fs.GlobPattern;

/**
 * Expands Hadoop's glob syntax. Hadoop's own traversal is not used, because it fails on names that
 * contain a colon, omits broken links and descends into hidden directories.
 */
final class Glob {
  private static final Pattern ROOT = Pattern.compile("[^:]+:(//[^/]*)?/");
  private static final Pattern SPECIAL = Pattern.compile("[*?\\[{\\\\]");

  private Glob() {}

  static List<String> expand(String pattern, FileSystemClient client, DirectoryFilter filter)
      throws IOException {
    int start = findLiteralPrefixLength(pattern, client);
    TreeSet<String> matches = new TreeSet<>();
    for (List<Component> names : parse(pattern, start)) {
      List<String> paths = List.of(pattern.substring(0, start));
      for (int i = 0; i < names.size(); i++) {
        paths = names.get(i).expandUnder(paths, i < names.size() - 1, client, filter);
      }
      matches.addAll(paths);
    }
    return List.copyOf(matches);
  }

  /** Leading directories that exist are literal: the working directory may be {@code run[1]}. */
  private static int findLiteralPrefixLength(String pattern, FileSystemClient client)
      throws IOException {
    Matcher root = ROOT.matcher(pattern);
    int start = root.lookingAt() ? root.end() : 0;
    for (int end; (end = pattern.indexOf('/', start)) >= 0; start = end + 1) {
      if (SPECIAL.matcher(pattern).region(start, end).find()
          && !client.isDirectory(pattern.substring(0, end))) {
        break;
      }
    }
    return start;
  }

  /** Expands braces that contain slashes, and returns the path components of each alternative. */
  private static List<List<Component>> parse(String pattern, int start) {
    try {
      List<List<Component>> alternatives = new ArrayList<>();
      for (String alternative : GlobExpander.expand(pattern.substring(start))) {
        alternatives.add(
            Pattern.compile("/")
                .splitAsStream(alternative)
                .filter(text -> !text.isEmpty())
                .map(text -> new Component(text, new GlobPattern(text)))
                .toList());
      }
      return alternatives;
    } catch (IOException | RuntimeException e) {
      throw new FileReadException(
          pattern, "the path does not exist, and is not a valid glob: " + e.getMessage());
    }
  }

  private static List<String> listChildNames(
      String directory, boolean directoriesOnly, FileSystemClient client, DirectoryFilter filter) {
    try {
      return client.listChildNames(directory, directoriesOnly);
    } catch (IOException e) {
      FileReadException.of(directory, new StorageException(e)).reportOrThrow(filter);
      return List.of();
    }
  }

  private record Component(String text, GlobPattern glob) {
    List<String> expandUnder(
        List<String> directories,
        boolean directoriesOnly,
        FileSystemClient client,
        DirectoryFilter filter) {
      List<String> paths = new ArrayList<>();
      for (String directory : directories) {
        if (!glob.hasWildcard()) {
          paths.add(PathUtils.resolve(directory, text.replaceAll("(?s)\\\\(.)", "$1")));
          continue;
        }
        for (String name : listChildNames(directory, directoriesOnly, client, filter)) {
          if (glob.matches(name) && (text.startsWith(".") || !name.startsWith("."))) {
            paths.add(PathUtils.resolve(directory, name));
          }
        }
      }
      return paths;
    }
  }
}
