package io.tensorckpt.source.strided;

import io.tensorckpt.io.ReadSession;
import io.tensorckpt.io.StorageException;
import io.tensorckpt.source.ByteSource;
import java.io.Closeable;
import java.io.EOFException;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.file.Files;
import java.nio.file.StandardOpenOption;
import org.jspecify.annotations.Nullable;

/**
 * A temporary local copy of a range that is read repeatedly but is remote or expensive to compute.
 * Where the OS allows it, the file is unlinked once open, so it cannot leak.
 */
final class SpillFile implements Closeable {
  private static final int BUFFER_BYTES = 256 << 10;
  private static final long INCOMPLETE = -1;

  private @Nullable FileChannel channel;
  private long start;

  /** Returns a reader that takes offsets in {@code source}. Reuses the last copy if it matches. */
  StridedCopy.Reader openReader(ReadSession session, ByteSource source, long from, long count)
      throws IOException {
    FileChannel copy =
        channel != null && start == from ? channel : spillRange(session, source, from, count);
    return (position, destination) -> {
      long base = position - from - destination.position();
      while (destination.hasRemaining()) {
        if (runDiskOperation(() -> copy.read(destination, base + destination.position())) < 0) {
          throw new StorageException(new EOFException("a temporary spill file was truncated"));
        }
      }
    };
  }

  private FileChannel spillRange(ReadSession session, ByteSource source, long from, long count)
      throws IOException {
    close();
    FileChannel copy = runDiskOperation(() -> createTempFile(session));
    channel = copy;
    start = INCOMPLETE;
    ByteBuffer block = ByteBuffer.allocate(BUFFER_BYTES);
    for (long copied = 0; copied < count; copied += BUFFER_BYTES) {
      source.read(
          session,
          from + copied,
          block.clear().limit((int) Math.min(BUFFER_BYTES, count - copied)));
      block.flip();
      while (block.hasRemaining()) {
        runDiskOperation(() -> copy.write(block));
      }
    }
    start = from;
    return copy;
  }

  private static FileChannel createTempFile(ReadSession session) throws IOException {
    return FileChannel.open(
        Files.createTempFile(session.getTempDirectory(), "tensorckpt", ".spill"),
        StandardOpenOption.READ,
        StandardOpenOption.WRITE,
        StandardOpenOption.DELETE_ON_CLOSE);
  }

  private interface DiskOperation<T> {
    T run() throws IOException;
  }

  /** Wraps failures, so that a full disk is not reported as a corrupt checkpoint. */
  private static <T> T runDiskOperation(DiskOperation<T> operation) throws StorageException {
    try {
      return operation.run();
    } catch (IOException e) {
      throw new StorageException(e);
    }
  }

  @Override
  public void close() throws IOException {
    if (channel != null) {
      channel.close();
      channel = null;
    }
  }
}
