package io.tensorckpt.write;

import static io.tensorckpt.io.LocalPaths.toPath;
import static java.nio.file.StandardOpenOption.CREATE_NEW;
import static java.nio.file.StandardOpenOption.WRITE;

import io.tensorckpt.io.PathUtils;
import io.tensorckpt.io.Threads;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.file.DirectoryNotEmptyException;
import java.nio.file.FileSystemException;
import java.nio.file.Files;
import java.nio.file.LinkOption;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.nio.file.StandardOpenOption;
import java.nio.file.attribute.BasicFileAttributes;
import java.nio.file.attribute.PosixFileAttributeView;
import java.nio.file.attribute.PosixFileAttributes;
import java.util.List;
import java.util.UUID;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** The local disk, without Hadoop's checksum files and copies. */
final class LocalOutputFileSystem implements OutputFileSystem {

  /** A thread writes one file at a time, and direct buffers are freed only by a collection. */
  private static final ThreadLocal<ByteBuffer> BUFFER =
      ThreadLocal.withInitial(() -> ByteBuffer.allocateDirect(StagedOutput.BUFFER_BYTES));

  private static final int MAX_ATTEMPTS = 10;

  @Override
  public StagedOutput createFile(String path, CreateOptions createOptions) throws IOException {
    Path file = toPath(path);
    FileChannel channel = createFile(path);
    String replaced = createOptions.permissionsSource();
    try {
      if (replaced != null) {
        copyPermissions(toPath(replaced), file);
      }
    } catch (IOException e) {
      channel.close();
      throw e;
    }
    return createOwningOutput(
        channel, 0, createOptions.durable(), () -> Files.deleteIfExists(file));
  }

  /**
   * Another job deletes empty staging directories, perhaps between their creation and the file's.
   */
  private FileChannel createFile(String path) throws IOException {
    for (int attempt = 1; ; attempt++) {
      try {
        createDirectories(PathUtils.getParent(path));
        return FileChannel.open(toPath(path), CREATE_NEW, WRITE);
      } catch (NoSuchFileException e) {
        if (attempt == MAX_ATTEMPTS) {
          throw e;
        }
      }
    }
  }

  /** Returns false for a file that has inherited read-only permissions from the old weights. */
  @Override
  public boolean canReopen(String path) {
    return Files.isWritable(toPath(path));
  }

  @Override
  public StagedOutput reopenFile(String path, long position) throws IOException {
    return createOwningOutput(FileChannel.open(toPath(path), WRITE), position, false, () -> {});
  }

  /** An output that closes its channel. */
  private static StagedOutput createOwningOutput(
      FileChannel channel, long position, boolean durable, Threads.IoRunnable onDiscard) {
    BackgroundSync backgroundSync = durable ? new BackgroundSync(channel) : null;
    return new ChannelOutput(channel, position, backgroundSync) {
      @Override
      void complete() throws IOException {
        if (backgroundSync != null) {
          backgroundSync.awaitCompletion();
          channel.force(true);
        }
        channel.close();
      }

      @Override
      void discard() throws IOException {
        channel.close();
        onDiscard.run();
      }
    };
  }

  private static void copyPermissions(Path from, Path to) throws IOException {
    PosixFileAttributeView view = Files.getFileAttributeView(to, PosixFileAttributeView.class);
    if (view == null || !Files.exists(from)) {
      return;
    }
    PosixFileAttributes old = Files.readAttributes(from, PosixFileAttributes.class);
    if (!old.permissions().equals(view.readAttributes().permissions())) {
      view.setPermissions(old.permissions());
    }
    try {
      view.setGroup(old.group());
      view.setOwner(old.owner());
    } catch (FileSystemException notAllowed) {
      // Only root can change a file's owner.
    }
  }

  /** Writes to a channel that others may write to at other positions. */
  private static class ChannelOutput extends StagedOutput {
    private final FileChannel channel;
    private final @Nullable BackgroundSync sync;
    private long position;

    ChannelOutput(FileChannel channel, long position, @Nullable BackgroundSync sync) {
      super(BUFFER.get());
      this.sync = sync;
      this.channel = channel;
      this.position = position;
    }

    @Override
    void drain(ByteBuffer full) throws IOException {
      if (sync != null) {
        sync.recordWrite(full.remaining());
      }
      while (full.hasRemaining()) {
        position += channel.write(full, position);
      }
    }

    @Override
    void complete() throws IOException {}

    @Override
    void discard() throws IOException {}

    @Override
    boolean isSeekable() {
      return true;
    }

    @Override
    StagedOutput openAt(long start) {
      return new ChannelOutput(channel, start, sync);
    }
  }

  @Override
  public boolean createLink(String file, String name) {
    try {
      Files.createLink(toPath(name), toPath(file));
      return true;
    } catch (IOException | UnsupportedOperationException unsupported) {
      return false;
    }
  }

  @Override
  public boolean replacesAtomically() {
    return true;
  }

  @Override
  public void publishFile(String stagedPath, String path) throws IOException {
    // A revoked job must not create directories.
    Files.readAttributes(toPath(stagedPath), BasicFileAttributes.class);
    createDirectories(PathUtils.getParent(path));
    Files.move(toPath(stagedPath), toPath(path), StandardCopyOption.ATOMIC_MOVE);
    deleteChecksum(path);
  }

  @Override
  public void sync(String path) throws IOException {
    Path local = toPath(path);
    boolean isDirectory = Files.isDirectory(local);
    if (isDirectory
        && !(Files.isReadable(local)
            && local.getFileSystem().supportedFileAttributeViews().contains("posix"))) {
      return;
    }
    try (FileChannel channel =
        FileChannel.open(local, isDirectory ? StandardOpenOption.READ : WRITE)) {
      channel.force(true);
    } catch (IOException e) {
      // Some network and FUSE mounts cannot sync a directory, and answer EINVAL or ENOTSUP.
      if (!isDirectory
          || !String.valueOf(e.getMessage())
              .matches("Invalid argument|.*not (supported|implemented)")) {
        throw e;
      }
    }
  }

  @Override
  public void deleteFenced(String path, String commitFile) throws IOException {
    // A move into the fencing token's directory fails, in the same step, if that is gone.
    Files.move(toPath(path), toPath(commitFile + "-retired-" + UUID.randomUUID()));
    deleteChecksum(path);
  }

  @Override
  public void delete(String path) throws IOException {
    delete(toPath(path));
  }

  /** Deletes Hadoop's stale .crc file, with which Hadoop would reject the new file. */
  private static void deleteChecksum(String path) {
    try {
      Files.deleteIfExists(
          toPath(PathUtils.getParent(path) + "/." + PathUtils.getFileName(path) + ".crc"));
    } catch (IOException notChecksumFile) {
      // Its name would be too long, or it is a directory.
    }
  }

  /** The job that owns the directory may be adding files to it, or deleting it too. */
  private static void delete(Path path) throws IOException {
    for (int attempt = 1; ; attempt++) {
      try {
        for (Path child : listChildren(path)) {
          delete(child);
        }
        Files.deleteIfExists(path);
        return;
      } catch (NoSuchFileException alreadyDeleted) {
        return;
      } catch (DirectoryNotEmptyException e) {
        if (attempt == MAX_ATTEMPTS) {
          throw e;
        }
      }
    }
  }

  private static List<Path> listChildren(Path path) throws IOException {
    if (!Files.isDirectory(path, LinkOption.NOFOLLOW_LINKS)) {
      return List.of();
    }
    try (Stream<Path> children = Files.list(path)) {
      return children.toList();
    } catch (UncheckedIOException e) {
      throw e.getCause();
    }
  }

  @Override
  public void deleteIfEmpty(String directory) throws IOException {
    try {
      if (Files.isDirectory(toPath(directory), LinkOption.NOFOLLOW_LINKS)) {
        Files.deleteIfExists(toPath(directory));
      }
    } catch (DirectoryNotEmptyException inUse) {
      // Another job is using it.
    }
  }

  /** Syncs the parent of each new directory, so that the path survives a power loss. */
  private void createDirectories(String directory) throws IOException {
    Path local = toPath(directory);
    if (Files.isDirectory(local)) {
      return;
    }
    String parent =
        local.getNameCount() == 1
            ? PathUtils.getParent(directory) + "/"
            : PathUtils.getParent(directory);
    createDirectories(parent);
    try {
      Files.createDirectory(local);
    } catch (java.nio.file.FileAlreadyExistsException e) {
      if (Files.exists(local, LinkOption.NOFOLLOW_LINKS) && !Files.isDirectory(local)) {
        throw e;
      }
    }
    sync(parent);
  }
}
