package io.tensorckpt.write;

import io.tensorckpt.io.ReadSession;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.source.ByteSource;
import java.io.IOException;
import java.security.MessageDigest;
import java.util.HexFormat;
import java.util.List;
import java.util.Optional;

/**
 * Tells from the output directory alone whether a job has committed its weights.
 *
 * @param entryNames the files that loaders look for, in the order that they try them
 * @param prefixLength the length of the new entry file's header, or of all of it for an index
 * @param digest the SHA-256 of those bytes
 * @param previousVersion the version of the old entry file if it has the same digest, else empty
 */
record CommitMarker(
    List<String> entryNames, long prefixLength, String digest, String previousVersion) {
  /** Matches no directory. */
  static final CommitMarker NONE = new CommitMarker(List.of(), 0, "", "");

  /** Creates the marker of an entry file that will start with {@code prefix}, before the commit. */
  static CommitMarker of(List<String> entryNames, byte[] prefix, OutputDirectory directory)
      throws IOException {
    CommitMarker marker = new CommitMarker(entryNames, prefix.length, computeDigest(prefix), "");
    return new CommitMarker(
        entryNames,
        prefix.length,
        marker.digest,
        marker.findMatchingEntry(directory).map(CommitMarker::getVersion).orElse(""));
  }

  /** Returns the SHA-256 of {@code content} in hexadecimal. */
  static String computeDigest(byte[] content) {
    try {
      return HexFormat.of().formatHex(MessageDigest.getInstance("SHA-256").digest(content));
    } catch (java.security.NoSuchAlgorithmException e) {
      throw new IllegalStateException("every JDK has SHA-256", e);
    }
  }

  boolean isCommitted(OutputDirectory directory) throws IOException {
    return findMatchingEntry(directory)
        .filter(entry -> !getVersion(entry).equals(previousVersion))
        .isPresent();
  }

  private Optional<StoredFile> findMatchingEntry(OutputDirectory directory) throws IOException {
    Optional<StoredFile> entry =
        directory
            .access()
            .findExistingFiles(entryNames.stream().map(directory::resolvePath).toList())
            .stream()
            .findFirst();
    if (entry.isEmpty()
        || prefixLength < 0
        || prefixLength > Math.min(entry.get().length(), Integer.MAX_VALUE)) {
      return Optional.empty();
    }
    try (ReadSession session = new ReadSession(directory.access())) {
      byte[] prefix = ByteSource.of(entry.get()).toArray(session, 0, (int) prefixLength);
      return computeDigest(prefix).equals(digest) ? entry : Optional.empty();
    }
  }

  private static String getVersion(StoredFile file) {
    return file.modificationTime() + "/" + file.version();
  }
}
