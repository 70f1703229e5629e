package io.tensorckpt.format.archive;

import io.tensorckpt.io.ArchiveMember;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.tensor.InvalidDataException;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.NavigableMap;
import java.util.TreeMap;
import java.util.function.Function;
import java.util.function.LongConsumer;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;

/** Collects one archive's members, and enforces the limits on their paths, links and count. */
final class MemberTable {
  private static final int MAX_MEMBERS = 500_000;
  private static final int MAX_PATH_LENGTH = 4096;
  private static final int MAX_LINK_CHAIN = 8;

  /** Experiment trackers leave links to logs and scripts outside the run's directory. */
  private static final Pattern IGNORABLE_LINK =
      Pattern.compile("(?s).*\\.(log|out|err|md|py|wandb)");

  /** Creates a member's location from the file that it is a range of. */
  private record Content(Function<StoredFile, ArchiveMember> locator, long length) {}

  private final LongConsumer expansionCounter;
  private final Map<String, Content> contentsByPath = new LinkedHashMap<>();

  /** A target is relative to the archive's root, and is not normalized. */
  private final Map<String, String> linkTargetsByPath = new LinkedHashMap<>();

  private int entryCount;

  MemberTable(LongConsumer expansionCounter) {
    this.expansionCounter = expansionCounter;
  }

  /** Counts an entry of any type, and returns its normalized path. */
  String checkEntry(String name) {
    if (++entryCount > MAX_MEMBERS) {
      throw InvalidDataException.limitExceeded("the archive has over %d members", MAX_MEMBERS);
    } else if (name.length() > MAX_PATH_LENGTH) {
      throw InvalidDataException.limitExceeded(
          "the path of member '%.100s' has over %d characters", name, MAX_PATH_LENGTH);
    }
    // Python's tarfile names the root "/" if arcname is empty.
    return PathUtils.normalizeRelative(name.equals("/") ? "." : name)
        .orElseThrow(() ->
            InvalidDataException.unsupported(
                "the path of member '%s' is absolute or leads outside the archive", name));
  }

  /** Adds a file. It replaces an earlier member of the same path, as it would on extraction. */
  void addFile(String path, long length, Function<StoredFile, ArchiveMember> locator) {
    if (path.isEmpty()) {
      throw new InvalidDataException("the file is damaged: a member has an empty path");
    }
    expansionCounter.accept(length);
    linkTargetsByPath.remove(path);
    contentsByPath.put(path, new Content(locator, length));
  }

  void addLink(String path, String target) {
    contentsByPath.remove(path);
    linkTargetsByPath.put(path, target);
  }

  /** Returns the members as files under {@code container}'s path, with links resolved. */
  List<StoredFile> toFiles(StoredFile container) {
    NavigableMap<String, Content> contents = new TreeMap<>(contentsByPath);
    linkTargetsByPath.forEach((path, declaredTarget) -> {
      String target = resolveLink(path);
      Content content = target == null ? null : contentsByPath.get(target);
      if (content != null) {
        expansionCounter.accept(content.length);
        contents.put(path, content);
      } else if (!IGNORABLE_LINK.matcher(path).matches() && !isDirectory(target, contents)) {
        throw InvalidDataException.unsupported(
            "the member '%s' is a link to '%.200s', which is not in the archive or is over %d links away",
            path, declaredTarget, MAX_LINK_CHAIN);
      }
    });
    List<StoredFile> files = new ArrayList<>();
    contents.forEach((path, content) ->
        files.add(
            content
                .locator
                .apply(container)
                .toFile(PathUtils.resolve(container.path(), path), content.length)));
    return files;
  }

  /** Returns the path at the end of a chain of links, or null if it escapes or is too long. */
  private @Nullable String resolveLink(String linkPath) {
    String path = linkPath;
    for (int i = 0; i <= MAX_LINK_CHAIN && path != null; i++) {
      String target = linkTargetsByPath.get(path);
      if (target == null) {
        return path;
      }
      path = PathUtils.normalizeRelative(target).orElse(null);
    }
    return null;
  }

  /** A link to a directory is not followed, since that directory's files are listed anyway. */
  private static boolean isDirectory(
      @Nullable String path, NavigableMap<String, Content> contents) {
    String next = path == null ? null : contents.ceilingKey(path + "/");
    return "".equals(path) || (next != null && next.startsWith(path + "/"));
  }
}
