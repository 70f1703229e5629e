package io.tensorckpt.report;

import io.tensorckpt.io.PathUtils;
import io.tensorckpt.scan.TensorRecord;
import io.tensorckpt.util.Formatting;
import java.util.HashSet;
import java.util.Set;
import java.util.function.Function;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;

/** Collects the paths of a report's checkpoints, and gives each a short label. */
public final class CheckpointNames {
  private static final Pattern HUB_CACHE =
      Pattern.compile("^.*/models--([^/]+?)--([^/]+)/snapshots/([0-9a-f]{7})[0-9a-f]*");

  private final Set<String> paths = new HashSet<>();
  private String commonDirectory = "";

  void add(@Nullable String path) {
    if (path != null && !path.isEmpty() && paths.add(path)) {
      commonDirectory = paths.size() == 1 ? PathUtils.getParent(path) : commonDirectory;
      while (!commonDirectory.isEmpty() && !path.startsWith(commonDirectory + "/")) {
        commonDirectory = PathUtils.getParent(commonDirectory);
      }
      // A scheme or the root alone says nothing about the checkpoints.
      commonDirectory = commonDirectory.matches("\\w+:/*") ? "" : commonDirectory;
    }
  }

  int getCount() {
    return paths.size();
  }

  String getLabel(String path) {
    return !commonDirectory.isEmpty() && path.startsWith(commonDirectory + "/")
        ? path.substring(commonDirectory.length() + 1)
        : shortenCommit(toDisplayPath(path));
  }

  /**
   * Returns the only checkpoint, or the directory of all. A model in the Hub cache is shown by its
   * repository name.
   */
  String getTitle() {
    String path = paths.size() == 1 ? paths.iterator().next() : commonDirectory;
    return path.isEmpty()
        ? Formatting.formatCount(paths.size(), "checkpoint")
        : shortenCommit(HUB_CACHE.matcher(toDisplayPath(path)).replaceFirst("$1/$2@$3"));
  }

  private static String shortenCommit(String path) {
    return path.replaceFirst("(@[0-9a-f]{7})[0-9a-f]{33}", "$1");
  }

  /**
   * Returns a local path without its scheme, and relative to the working directory if it is inside
   * it.
   */
  public static String toDisplayPath(String path) {
    String localPath = path.replaceFirst("^file:(//)?", "");
    String workingDirectory = System.getProperty("user.dir") + "/";
    return localPath.startsWith(workingDirectory)
        ? localPath.substring(workingDirectory.length())
        : localPath;
  }

  /** Returns the name of the tensor of {@code record}, with its checkpoint if there are several. */
  String getTensorLabel(TensorRecord record) {
    return record.getDisplayName()
        + (paths.size() > 1 ? " in " + getLabel(record.getSubjectCheckpoint()) : "");
  }

  /** Returns a column of labels, which is empty if there is only one checkpoint. */
  <T> TableColumn<T> createColumn(Function<T, String> checkpoint) {
    return TableColumn.ofText(
        "checkpoint", record -> paths.size() > 1 ? getLabel(checkpoint.apply(record)) : "");
  }
}
