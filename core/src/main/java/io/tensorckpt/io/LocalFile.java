package io.tensorckpt.io;

import java.io.Closeable;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;

/** An open file on the local disk. */
final class LocalFile implements Closeable {
  /**
   * The JDK reads into a heap buffer via a native buffer of equal size, which should fit in cache.
   */
  private static final int MAX_HEAP_READ = 64 << 10;

  private final StoredFile file;
  private final FileChannel channel;

  LocalFile(StoredFile file) throws IOException {
    this.file = file;
    this.channel = FileChannel.open(LocalPaths.toPath(file.path()));
  }

  static void verifyUnchanged(StoredFile file) throws IOException {
    if (!new LocalFileSystemClient().findFile(file.path()).filter(file::equals).isPresent()) {
      throw file.createChangedException();
    }
  }

  boolean isOpenFor(StoredFile other) {
    return file.equals(other) && channel.isOpen();
  }

  void read(long position, ByteBuffer destination) throws IOException {
    int limit = destination.limit();
    int maxReadBytes = destination.isDirect() ? Integer.MAX_VALUE : MAX_HEAP_READ;
    long start = position - destination.position();
    try {
      while (destination.position() < limit) {
        destination.limit(
            destination.position() + Math.min(maxReadBytes, limit - destination.position()));
        if (channel.read(destination, start + destination.position()) < 0) {
          throw file.createChangedException();
        }
      }
    } finally {
      destination.limit(limit);
    }
  }

  @Override
  public void close() throws IOException {
    channel.close();
  }
}
