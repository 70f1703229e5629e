package io.tensorckpt.io;

import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** String operations on qualified {@code hf://} paths, which name a commit. */
public final class HubPaths {
  private static final String COMMIT_SUFFIX = "@[0-9a-f]{40}";
  private static final Pattern ROOT = Pattern.compile("^(hf://[^@]+)" + COMMIT_SUFFIX);

  private HubPaths() {}

  public static boolean isHubPath(String path) {
    return path.startsWith(HubFileSystemClient.SCHEME);
  }

  /** Returns {@code path} without its commit. A path of another file system is unchanged. */
  public static String removeCommit(String path) {
    return isHubPath(path) ? ROOT.matcher(path).replaceFirst("$1") : path;
  }

  /**
   * Returns {@code text} with each path in the repository of {@code qualifiedPath} changed to the
   * commit of {@code qualifiedPath}.
   */
  public static String replaceCommits(String text, String qualifiedPath) {
    Matcher root = ROOT.matcher(qualifiedPath);
    return root.find()
        ? text.replaceAll(
            Pattern.quote(root.group(1)) + COMMIT_SUFFIX, Matcher.quoteReplacement(root.group()))
        : text;
  }
}
