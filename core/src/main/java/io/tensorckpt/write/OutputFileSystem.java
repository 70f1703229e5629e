package io.tensorckpt.write;

import io.tensorckpt.exec.Batches;
import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.LocalPaths;
import java.io.IOException;
import java.io.Serializable;
import java.util.Optional;
import org.jspecify.annotations.Nullable;

/**
 * Every change that a write makes to a file system. Paths are qualified and literal, never globs.
 * Implementations are thread-safe, and hold no resource between calls.
 *
 * <p>A missing file is reported as {@link java.nio.file.NoSuchFileException} or {@link
 * java.io.FileNotFoundException}: the commit protocol relies on that to detect a revoked job.
 */
public interface OutputFileSystem {
  /**
   * @param directory the qualified output directory
   * @param access provides Hadoop's clients
   * @return the implementation for the file system of {@code directory}
   */
  static OutputFileSystem of(String directory, FileAccess access) {
    return LocalPaths.isLocal(directory)
        ? new LocalOutputFileSystem()
        : new HadoopOutputFileSystem(directory, access);
  }

  /**
   * How a file is created.
   *
   * @param durable whether finishing the file syncs its content, so that it survives a power loss
   * @param permissionsSource the path of a file whose permissions the new file takes, if that file
   *     exists
   */
  record CreateOptions(boolean durable, @Nullable String permissionsSource)
      implements Serializable {
    static final CreateOptions PLAIN = new CreateOptions(false, null);
  }

  /**
   * Creates a file and its parent directories.
   *
   * @param path a path that does not exist
   * @param options the file's durability and permissions
   * @return a stream that the caller closes. Closing it before it is finished deletes the file
   * @throws IOException if the file cannot be created
   */
  StagedOutput createFile(String path, CreateOptions options) throws IOException;

  /**
   * @param path an existing file
   * @return whether {@link #reopenFile} supports that file
   */
  default boolean canReopen(String path) {
    return false;
  }

  /**
   * Opens a file for writing at a position. Other streams may write to other ranges meanwhile.
   *
   * @param path a file for which {@link #canReopen} is true
   * @param position the offset of the first byte to write
   * @return a stream that the caller closes. Closing it never deletes the file
   * @throws IOException if the file cannot be opened
   */
  default StagedOutput reopenFile(String path, long position) throws IOException {
    throw new UnsupportedOperationException("cannot reopen " + path);
  }

  /**
   * @return the way to join staged files inside the store, if it has one
   * @throws IOException if the file system cannot be queried
   */
  default Optional<Concatenator> findConcatenator() throws IOException {
    return Optional.empty();
  }

  /**
   * @return the minimum number of bytes that justifies another task for a part of a file
   * @throws IOException if the file system cannot be queried
   */
  default long getMinTaskBytes() throws IOException {
    return Batches.MIN_BATCH_BYTES;
  }

  /**
   * Creates a hard link, or a copy that the store makes by itself.
   *
   * @param existingPath the file to link to
   * @param linkPath a path that does not exist
   * @return false, having changed nothing, if the link cannot be created
   * @throws IOException if {@code existingPath} is missing, or the store fails
   */
  default boolean createLink(String existingPath, String linkPath) throws IOException {
    return false;
  }

  /**
   * @return whether {@link #publishFile} replaces a file with no moment at which its path is
   *     missing
   * @throws IOException if the file system cannot be queried
   */
  boolean replacesAtomically() throws IOException;

  /**
   * Makes a staged file appear at {@code path}, whole or not at all, and creates its parent
   * directories. The change is durable after {@link #sync} of the parent directory.
   *
   * @param stagedPath a finished file, which may or may not remain
   * @param path the final path. A file or link there is replaced
   * @throws IOException if {@code stagedPath} is missing, or the move fails
   */
  void publishFile(String stagedPath, String path) throws IOException;

  /**
   * Removes a file or link from its directory, unless the job has been revoked.
   *
   * @param path the file to remove. A link's target stays
   * @param fencingToken a file in the staging directory. Deleting its directory revokes the job
   * @throws IOException if the job has been revoked, in which case {@code path} stays
   */
  void deleteFenced(String path, String fencingToken) throws IOException;

  /**
   * Makes a directory's entries, or a local file's content, survive a power loss. File systems
   * whose operations are durable on return do nothing.
   *
   * @param path a directory or a file
   * @throws IOException if the storage reports a failure
   */
  default void sync(String path) throws IOException {}

  /**
   * On a store without atomic rename, waits {@code tensorckpt.commit.grace} so that a revoked job's
   * in-flight {@link #publishFile} can finish.
   *
   * @throws IOException if the thread is interrupted
   */
  default void awaitPublishers() throws IOException {}

  /**
   * Deletes a file, a link, or a directory recursively. Does not follow links.
   *
   * @param path need not exist
   * @throws IOException if it cannot be deleted
   */
  void delete(String path) throws IOException;

  /**
   * Deletes a directory if it exists and is empty.
   *
   * @param directory need not exist
   * @throws IOException if it is empty and cannot be deleted
   */
  void deleteIfEmpty(String directory) throws IOException;
}
