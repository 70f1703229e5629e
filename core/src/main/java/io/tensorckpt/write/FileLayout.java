package io.tensorckpt.write;

import io.tensorckpt.io.Threads;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import java.io.IOException;
import java.util.List;

/**
 * How a format distributes tensors over files, and the steps that commit those as a checkpoint.
 *
 * <p>An instance serves one job on one thread, which calls {@link #writeFiles}, {@link
 * #prepareCommit} and {@link #commit} once each, in that order. It holds no open resource; the job
 * deletes the staging directory. Names are relative to the output directory.
 */
sealed interface FileLayout permits SafetensorsLayout, PaddleLayout {
  /**
   * @param name a file directly in the output directory
   * @return whether a change to it shows that another job is committing the same checkpoint
   */
  boolean ownsFile(String name);

  /**
   * @return the names of the old checkpoint's files, which the commit replaces or removes
   */
  List<String> getReplacedNames();

  /**
   * @return the files that loaders look for, in the order that they try them
   */
  List<String> getEntryNames();

  /**
   * @return the name of the file that loads the new checkpoint; valid after {@link #writeFiles}
   */
  String getEntryName();

  /**
   * @return the first bytes of the entry file at the commit point, which identify the new
   *     checkpoint; valid after {@link #writeFiles}
   * @throws IOException if they cannot be encoded
   */
  byte[] encodeEntryPrefix() throws IOException;

  /**
   * Writes the files with tensors to the staging directory.
   *
   * @param tensors at least one, with distinct names
   * @param writer runs the tasks
   * @return every staged file that the commit needs
   * @throws IllegalArgumentException before anything is written, if the format cannot hold a tensor
   *     or the old checkpoint cannot be replaced safely
   * @throws IOException if a task fails
   */
  List<WrittenFile> writeFiles(List<TensorDescriptor> tensors, FileWriter writer)
      throws IOException;

  /**
   * Stages the other files that the commit publishes, such as an index.
   *
   * @return their paths
   * @throws IOException if one cannot be written
   */
  List<String> prepareCommit() throws IOException;

  /**
   * Lists the output directory again, after a revoked job may have changed it.
   *
   * @throws IOException if it cannot be listed
   */
  void refreshListing() throws IOException;

  /**
   * Removes the files that the record of an unfinished commit excludes from the checkpoint.
   *
   * @throws ConcurrentWriteException if the job has been revoked
   * @throws IOException if a file cannot be removed
   */
  void removeUncommittedFiles() throws IOException;

  /**
   * Publishes the checkpoint durably. After any step, and after a power loss, the directory reads
   * as wholly the old checkpoint or wholly the new one.
   *
   * @param onCommitted runs as soon as the directory reads as the new checkpoint, and syncs it
   * @throws ConcurrentWriteException if the job has been revoked
   * @throws IOException if a step fails
   */
  void commit(Threads.IoRunnable onCommitted) throws IOException;
}
