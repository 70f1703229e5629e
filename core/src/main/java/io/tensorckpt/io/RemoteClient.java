package io.tensorckpt.io;

import java.io.IOException;

/** A client whose files are read by range requests. */
interface RemoteClient extends FileSystemClient {
  /**
   * Reads {@code range} with one request, apart from retries.
   *
   * @param destination receives the range at index 0. It may be longer and hold earlier data, and
   *     must not be accessed after a normal return
   * @throws IOException if any byte of the range could not be read
   * @throws FileReadException if the file has changed since it was listed
   */
  void fetchRange(FileRange range, byte[] destination) throws IOException;
}
