package io.tensorckpt.io;

import java.io.IOException;
import java.util.List;
import java.util.Optional;

/**
 * Lists files on one kind of file system: the local disk, Hadoop or the Hugging Face Hub.
 *
 * <p>All paths are qualified and literal: they are neither globs nor URI-escaped. Implementations
 * must be thread-safe, and leave nothing open for the caller to close.
 */
interface FileSystemClient {
  /**
   * Looks up one file, following symbolic links.
   *
   * @param path the path of the file
   * @return the file, or empty if {@code path} is missing or is a directory
   * @throws IOException if the file system fails or denies access
   */
  Optional<StoredFile> findFile(String path) throws IOException;

  /**
   * Looks up a path that may be a file or a directory.
   *
   * @param path the path of a file or directory
   * @param filter applied as in {@link #listFiles}, if {@code path} is a directory
   * @return the file itself or the files under the directory; empty if {@code path} is missing
   * @throws IOException if the file system fails or denies access to {@code path}
   */
  Optional<List<StoredFile>> findFiles(String path, DirectoryFilter filter) throws IOException;

  /**
   * Lists files recursively. Subdirectories that are deleted during the listing are skipped.
   *
   * @param directory the root of the listing
   * @param filter selects subdirectories, and receives permission errors
   * @return the files in unspecified order, including broken local symbolic links
   * @throws IOException if the file system fails
   */
  List<StoredFile> listFiles(String directory, DirectoryFilter filter) throws IOException;

  /**
   * Tests for a directory, following symbolic links.
   *
   * @param path any path
   * @return true if {@code path} exists and is a directory
   * @throws IOException if the file system fails
   */
  boolean isDirectory(String path) throws IOException;

  /**
   * Lists the direct children of a directory, including hidden ones.
   *
   * @param directory the directory to list
   * @param directoriesOnly whether to omit files
   * @return names without a parent path; empty if {@code directory} is missing or is a file
   * @throws IOException if the file system fails or denies access
   */
  List<String> listChildNames(String directory, boolean directoriesOnly) throws IOException;

  /**
   * Resolves symbolic links. The default, for file systems without links, returns {@code path}.
   *
   * @param path the path of an existing file or directory
   * @return the qualified path of the target
   * @throws IOException if {@code path} cannot be resolved
   */
  default String resolveRealPath(String path) throws IOException {
    return path;
  }
}
