package io.tensorckpt.streaming;

import io.tensorckpt.io.HubPaths;
import io.tensorckpt.io.StoredFile;
import java.util.Collection;
import java.util.Set;
import java.util.function.Predicate;
import java.util.stream.Collectors;
import org.apache.commons.codec.digest.DigestUtils;

/** The 64-bit hashes by which an offset identifies files. An archive's members have its ID. */
final class FileIds {
  private FileIds() {}

  /** Returns an ID that changes when the file is rewritten, but not with other Hub commits. */
  static String computeId(StoredFile fileOrMember) {
    StoredFile file = fileOrMember.getOutermostFile();
    return HubPaths.isHubPath(file.path())
        ? computeHash(file.version() + " " + HubPaths.removeCommit(file.path()))
        : computeStatusId(file);
  }

  static Set<String> computeIds(Collection<StoredFile> files) {
    return files.stream().map(FileIds::computeId).collect(Collectors.toSet());
  }

  /** Returns a predicate for the files in {@code ids}. Version 1 stores Hub files by status too. */
  static Predicate<StoredFile> matchIds(Set<String> ids) {
    return file ->
        ids.contains(computeId(file))
            || (HubPaths.isHubPath(file.path()) && ids.contains(computeStatusId(file)));
  }

  private static String computeStatusId(StoredFile file) {
    return computeHash(file.length() + " " + file.modificationTime() + " " + file.path());
  }

  private static String computeHash(String text) {
    return DigestUtils.sha256Hex(text).substring(0, 16);
  }
}
