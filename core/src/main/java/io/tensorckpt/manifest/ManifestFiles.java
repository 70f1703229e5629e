package io.tensorckpt.manifest;

import io.tensorckpt.format.JsonValue;
import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.Optional;

/** Reads manifests, and resolves the paths in them. */
final class ManifestFiles {
  private ManifestFiles() {}

  static byte[] readContent(StoredFile file, FileAccess access) throws IOException {
    if (file.length() > JsonValue.MAX_FILE_BYTES) {
      throw InvalidDataException.limitExceeded(
          "the manifest has %d bytes, and the limit is %d",
          file.length(), JsonValue.MAX_FILE_BYTES);
    }
    try (ReadSession session = new ReadSession(access)) {
      return ByteSource.of(file).toArray(session, 0, (int) file.length());
    }
  }

  static JsonValue parseJson(byte[] content, String description) throws IOException {
    return JsonValue.parse(new ByteArrayInputStream(content), description);
  }

  /** Returns the qualified path, or empty unless {@code name} is a path below {@code directory}. */
  static Optional<String> resolveName(String directory, String name) {
    return PathUtils.normalizeRelative(name)
        .filter(it -> !it.isEmpty() && StandardCharsets.UTF_8.newEncoder().canEncode(it))
        .map(it -> PathUtils.resolve(directory, it));
  }

  /** Like {@link #resolveName}, but throws an {@link InvalidDataException} for another path. */
  static String requireName(String directory, String name) {
    return resolveName(directory, name)
        .orElseThrow(() ->
            new InvalidDataException("the path '%.200s' is not below the model's directory", name));
  }
}
