package io.tensorckpt.manifest;

import io.tensorckpt.io.LocalPaths;
import io.tensorckpt.io.StoredFile;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** The stores that name each file by its digest: the Hub cache and Ollama's. */
final class BlobStores {
  private static final Pattern HUB_BLOB =
      Pattern.compile("(?s)(.*/(?:models|datasets|spaces)--[^/]+/blobs)/(\\p{XDigit}+)");
  private static final Pattern OLLAMA_BLOB =
      Pattern.compile("(?s)(.*/blobs)/sha256[-:](\\p{XDigit}{64})");
  private static final int MAX_LINK_COUNT = 8;

  private BlobStores() {}

  /** Returns a manifest for each of {@code files} that is a blob, or a symbolic link to one. */
  static List<Manifest> findManifests(Collection<StoredFile> files) {
    return files.stream().flatMap(file -> findManifest(file.path()).stream()).toList();
  }

  /** Stops at the first blob, since that may link to a store that uses another hash function. */
  private static Optional<Manifest> findManifest(String path) {
    String target = path;
    for (int linkCount = 0; target != null && linkCount <= MAX_LINK_COUNT; linkCount++) {
      Matcher blob = OLLAMA_BLOB.matcher(target);
      Manifest.Kind kind = blob.matches() ? Manifest.Kind.OLLAMA_STORE : Manifest.Kind.HUB_CACHE;
      if (blob.matches() || blob.usePattern(HUB_BLOB).matches()) {
        return FileDigest.parseHubDigest(blob.group(2))
            .map(digest -> Manifest.of(kind, blob.group(1), Map.of(path, digest)));
      }
      target = LocalPaths.isLocal(target) ? LocalPaths.readLink(target) : null;
    }
    return Optional.empty();
  }
}
