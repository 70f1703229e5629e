package io.tensorckpt.manifest;

import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.PathUtils;
import java.util.Map;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/**
 * The expected digests of some files, from one source.
 *
 * @param path the manifest's file, or the directory of a store that names its files by digest
 * @param digests by qualified path
 * @param editedPaths the files that were modified after their digests were recorded
 * @param signature null unless {@code kind} is {@link Kind#SIGNATURE} and the file was parsed
 * @param failure why some or all of the manifest cannot be used; null if all can
 */
public record Manifest(
    Kind kind,
    String path,
    Map<String, FileDigest> digests,
    Set<String> editedPaths,
    @Nullable ModelSignature signature,
    @Nullable FileReadException failure) {

  public enum Kind {
    HUB_LISTING,
    HUB_CACHE,
    HUB_DOWNLOAD,
    OLLAMA_STORE,
    CHECKSUM_LIST,
    SIGNATURE
  }

  static Manifest of(Kind kind, String path, Map<String, FileDigest> digests) {
    return new Manifest(kind, path, digests, Set.of(), null, null);
  }

  static Manifest ofFailure(Kind kind, String path, Exception failure) {
    return new Manifest(kind, path, Map.of(), Set.of(), null, FileReadException.of(path, failure));
  }

  /** Returns the source as a message names it. */
  public String getLabel() {
    return switch (kind) {
      case HUB_LISTING -> "the Hub's listing";
      case HUB_CACHE -> "the Hub cache";
      case HUB_DOWNLOAD -> "the Hub's download metadata";
      case OLLAMA_STORE -> "the Ollama store";
      case CHECKSUM_LIST, SIGNATURE -> PathUtils.getFileName(path);
    };
  }
}
