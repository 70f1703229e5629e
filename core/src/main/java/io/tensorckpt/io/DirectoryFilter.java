package io.tensorckpt.io;

import java.util.Arrays;

/**
 * Controls a recursive listing: which directories it descends into, and how it handles permission
 * errors. Implementations must be thread-safe, since several paths are listed concurrently.
 */
public interface DirectoryFilter {
  /**
   * Decides whether to list a subdirectory. It is not applied to the root of the listing.
   *
   * @param directoryName the last component of the subdirectory's path
   * @return true to include the subdirectory's files
   */
  boolean shouldDescend(String directoryName);

  /**
   * Applies the filter to a file from a flat listing, such as that of an object store.
   *
   * @param relativePath the file's path from the root of the listing, separated by slashes
   * @return true if {@link #shouldDescend} accepts every directory in {@code relativePath}
   */
  default boolean acceptsFile(String relativePath) {
    String[] names = relativePath.split("/", -1);
    return Arrays.stream(names, 0, names.length - 1).allMatch(this::shouldDescend);
  }

  /**
   * Handles a path that the user has no permission to access. If this method returns, the listing
   * skips the path and continues.
   *
   * @param failure the permission error, which names the path
   * @throws FileReadException to abort the listing, as the default implementation does
   */
  default void onPermissionDenied(FileReadException failure) {
    throw failure;
  }
}
