package io.tensorckpt.format;

import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.Map;
import java.util.Optional;
import java.util.TreeMap;
import org.jspecify.annotations.Nullable;

/**
 * Resolves the paths that a file references. Only its directory and subdirectories are accessible.
 */
public final class SiblingFileResolver {
  /** After this many lookups, listing a remote directory is faster than one request per file. */
  private static final int LOOKUPS_BEFORE_LISTING = 2;

  private final FileAccess access;
  private final StoredFile referencingFile;
  private final Map<String, Optional<StoredFile>> lookupCache = new HashMap<>();
  private @Nullable Map<String, StoredFile> listing;

  SiblingFileResolver(FileAccess access, StoredFile referencingFile) {
    this.access = access;
    this.referencingFile = referencingFile;
  }

  /**
   * Returns the file if it exists. {@code relativePath} is a literal path, never a glob or a URI.
   */
  public Optional<StoredFile> find(String relativePath) throws IOException {
    String path = resolve(relativePath);
    Optional<StoredFile> file = lookupCache.get(path);
    if (file == null) {
      file = lookUp(path);
      lookupCache.put(path, file);
    }
    return file;
  }

  public StoredFile require(String relativePath) throws IOException {
    return find(relativePath)
        .orElseThrow(() -> new FileReadException(resolve(relativePath), "the file is missing"));
  }

  /**
   * Like {@link #require}, but rejects a symbolic link that leads outside the directory. Use it for
   * a file whose bytes are returned unparsed, where a link could expose any local file. A link into
   * the directory of the referencing file's own target is allowed, as in the Hugging Face cache.
   */
  public StoredFile requireInsideDirectory(String relativePath) throws IOException {
    StoredFile file = require(relativePath);
    String realPath = access.resolveRealPath(file.path());
    String realDirectory =
        access.resolveRealPath(PathUtils.resolve(referencingFile.parentDirectory(), ""));
    if (!realPath.startsWith(PathUtils.resolve(realDirectory, ""))
        && !PathUtils.getParent(realPath)
            .equals(PathUtils.getParent(access.resolveRealPath(referencingFile.path())))) {
      throw new InvalidDataException(
          "'%s' is a symbolic link that leads outside the checkpoint's directory", relativePath);
    }
    return file;
  }

  /**
   * Returns the path of a file in a store that contains the referencing file.
   *
   * @param levelCount how far the store's root is above the referencing file's directory
   * @param relativePath from that root; the caller must have validated it
   */
  public String resolveInAncestor(int levelCount, String relativePath) {
    String root =
        PathUtils.listAncestors(referencingFile.path()).skip(levelCount).findFirst().orElseThrow();
    return PathUtils.resolve(root, relativePath);
  }

  /** Returns the file at {@link #resolveInAncestor}, if it exists. */
  public Optional<StoredFile> findInAncestor(int levelCount, String relativePath)
      throws IOException {
    return access.findFile(resolveInAncestor(levelCount, relativePath));
  }

  /** Lists the directory's files by relative path, recursively if {@code recursive} is set. */
  public Map<String, StoredFile> listFiles(boolean recursive) throws IOException {
    Map<String, StoredFile> files = new TreeMap<>();
    String directory = PathUtils.resolve(referencingFile.parentDirectory(), "");
    for (StoredFile file : access.listFiles(directory, name -> recursive)) {
      files.put(file.path().substring(directory.length()), file);
      lookupCache.put(file.path(), Optional.of(file));
    }
    return files;
  }

  private Optional<StoredFile> lookUp(String path) throws IOException {
    if (referencingFile.isLocal()
        || lookupCache.size() < LOOKUPS_BEFORE_LISTING
        || !PathUtils.getParent(path).equals(referencingFile.parentDirectory())) {
      return access.findFile(path);
    }
    if (listing == null) {
      listing = new HashMap<>();
      for (StoredFile file :
          access.listFiles(
              PathUtils.resolve(referencingFile.parentDirectory(), ""), String::isEmpty)) {
        listing.put(file.path(), file);
      }
    }
    return Optional.ofNullable(listing.get(path));
  }

  private String resolve(String relativePath) {
    if (!StandardCharsets.UTF_8.newEncoder().canEncode(relativePath)) {
      throw new InvalidDataException(
          "the file is damaged: the path '%s' is not valid text (unpaired surrogate)",
          relativePath);
    }
    String normalized = PathUtils.normalizeRelative(relativePath).orElse("");
    if (normalized.isEmpty()) {
      throw new InvalidDataException(
          "the path '%s' is absolute or leads outside the checkpoint's directory", relativePath);
    }
    return referencingFile.parentDirectory() + "/" + normalized;
  }
}
