package io.tensorckpt.checkpoint;

import io.tensorckpt.io.PathUtils;
import io.tensorckpt.io.StoredFile;
import java.util.regex.MatchResult;
import java.util.regex.Pattern;
import java.util.stream.Collectors;

/** Extracts the rank label, such as {@code mp_rank_01}, from the path of an unmerged rank file. */
public final class RankLabels {
  private static final Pattern RANK =
      Pattern.compile(
          "(?:consolidated[._]\\d+|(?<![a-z])(?:mp_|tp_|pp_)?rank[_-]?\\d+|(?<![a-z])tp[_-]?\\d+|^__\\d+(?=[_.])|^shard-\\d+(?=-model-))");

  private RankLabels() {}

  /** Returns the label in the file's name or else its directory's name, or "" if there is none. */
  public static String getRankLabel(Checkpoint checkpoint) {
    return checkpoint.files().isEmpty() || checkpoint.isJoined()
        ? ""
        : getRankLabel(checkpoint.files().get(0));
  }

  static String getRankLabel(StoredFile file) {
    String fileLabel = extractLabel(file.name());
    return fileLabel.isEmpty()
        ? extractLabel(PathUtils.getFileName(file.parentDirectory()))
        : fileLabel;
  }

  private static String extractLabel(String name) {
    return RANK.matcher(name).results().map(MatchResult::group).collect(Collectors.joining());
  }
}
