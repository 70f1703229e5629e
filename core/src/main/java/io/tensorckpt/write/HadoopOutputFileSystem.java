package io.tensorckpt.write;

import io.tensorckpt.exec.Batches;
import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.FileSystemLease;
import java.io.FileNotFoundException;
import java.io.IOException;
import java.io.InputStream;
import java.io.InterruptedIOException;
import java.io.OutputStream;
import java.nio.ByteBuffer;
import java.nio.file.AccessDeniedException;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.UUID;
import java.util.concurrent.TimeUnit;
import org.apache.hadoop.fs.CommonPathCapabilities;
import org.apache.hadoop.fs.FSDataOutputStream;
import org.apache.hadoop.fs.FileContext;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.FileUtil;
import org.apache.hadoop.fs.Options;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.StreamCapabilities;
import org.apache.hadoop.security.AccessControlException;

/** HDFS, an object store or any other Hadoop file system. */
record HadoopOutputFileSystem(String directory, FileAccess access) implements OutputFileSystem {
  private static final String GRACE_KEY = "tensorckpt.commit.grace";

  private static final String TASK_BYTES_KEY = "tensorckpt.write.task.bytes";

  /** A smaller object replaces another faster through this process than by a multipart copy. */
  private static final long MIN_COPY_BYTES = 64 << 10;

  /** File systems whose name node renames over a file in one step. */
  private static final Set<String> ATOMIC_RENAME_SCHEMES =
      Set.of("hdfs", "viewfs", "webhdfs", "swebhdfs");

  /** Stores on which an object appears when its stream is closed, besides those that say so. */
  private static final Set<String> ATOMIC_UPLOAD_SCHEMES = Set.of("s3", "s3a", "gs");

  private interface Change {
    void apply(FileSystem fileSystem) throws IOException;
  }

  @Override
  public StagedOutput createFile(String path, CreateOptions createOptions) throws IOException {
    FileSystemLease client = access.leaseFileSystem(directory);
    try {
      return new Upload(client, new Path(path), createOptions);
    } catch (IOException | RuntimeException e) {
      client.close();
      throw e;
    }
  }

  @Override
  public Optional<Concatenator> findConcatenator() throws IOException {
    try (FileSystemLease client = access.leaseFileSystem(directory)) {
      if (getScheme().equals("hdfs")) {
        return Optional.of(new HdfsConcatenator(access));
      }
      return S3aPartCopier.isSupported(client.fileSystem(), new Path(directory))
          ? Optional.of(new S3Concatenator(access))
          : Optional.empty();
    }
  }

  @Override
  public long getMinTaskBytes() throws IOException {
    try (FileSystemLease client = access.leaseFileSystem(directory)) {
      return client.fileSystem().getConf().getLongBytes(TASK_BYTES_KEY, Batches.MIN_BATCH_BYTES);
    }
  }

  @Override
  public boolean createLink(String existingPath, String linkPath) throws IOException {
    return copyInStore(existingPath, linkPath, 1);
  }

  /** Returns false, having changed nothing, if the store cannot copy or the file is too short. */
  private boolean copyInStore(String from, String to, long minBytes) throws IOException {
    if (!(findConcatenator().orElse(null) instanceof S3Concatenator concatenator)) {
      return false;
    }
    long length = access.findFile(from).orElseThrow(() -> new FileNotFoundException(from)).length();
    return length >= minBytes
        && concatenator.copyParts(List.of(new Concatenator.Part(from, 0, length)), to);
  }

  @Override
  public boolean replacesAtomically() throws IOException {
    try (FileSystemLease client = access.leaseFileSystem(directory)) {
      return hasAtomicUploads(client.fileSystem()) || ATOMIC_RENAME_SCHEMES.contains(getScheme());
    }
  }

  @Override
  public void publishFile(String stagedPath, String path) throws IOException {
    runWithClient(fileSystem -> {
      Path source = new Path(stagedPath);
      Path target = new Path(path);
      if (!fileSystem.exists(target)) {
        if (!target.getParent().equals(new Path(directory))) {
          fileSystem.mkdirs(target.getParent());
        }
        renameOrThrow(fileSystem, source, target);
      } else if (hasAtomicUploads(fileSystem)) {
        if (!copyInStore(stagedPath, path, MIN_COPY_BYTES)) {
          copyObject(fileSystem, source, target);
        }
      } else if (getScheme().equals("viewfs")) {
        FileContext.getFileContext(fileSystem.getUri(), fileSystem.getConf())
            .rename(source, target, Options.Rename.OVERWRITE);
      } else if (ATOMIC_RENAME_SCHEMES.contains(getScheme())) {
        // Through a FileContext, WebHDFS would delete the target first.
        FileUtil.rename(fileSystem, source, target, Options.Rename.OVERWRITE);
      } else {
        fileSystem.getFileStatus(source);
        fileSystem.delete(target, false);
        renameOrThrow(fileSystem, source, target);
      }
    });
  }

  /** After a failure the new stream is not closed, since that would store the part written. */
  private static void copyObject(FileSystem fileSystem, Path from, Path to) throws IOException {
    try (InputStream in = fileSystem.open(from)) {
      OutputStream out = fileSystem.create(to, true);
      in.transferTo(out);
      // Another job may have revoked this one during a long copy.
      fileSystem.getFileStatus(from);
      out.close();
    }
  }

  @Override
  public void awaitPublishers() throws IOException {
    runWithClient(fileSystem -> {
      try {
        if (hasAtomicUploads(fileSystem)) {
          Thread.sleep(
              fileSystem.getConf().getTimeDuration(GRACE_KEY, "10s", TimeUnit.MILLISECONDS));
        }
      } catch (InterruptedException e) {
        throw new InterruptedIOException("cancelled");
      }
    });
  }

  @Override
  public void deleteFenced(String path, String commitFile) throws IOException {
    runWithClient(fileSystem -> {
      if (ATOMIC_RENAME_SCHEMES.contains(getScheme())) {
        // A rename into the fencing token's directory fails, in the same step, if that is gone.
        renameOrThrow(
            fileSystem, new Path(path), new Path(commitFile + "-retired-" + UUID.randomUUID()));
        return;
      }
      fileSystem.getFileStatus(new Path(commitFile));
      if (!fileSystem.delete(new Path(path), false) && fileSystem.exists(new Path(path))) {
        throw new IOException("cannot delete " + path);
      }
    });
  }

  static void renameOrThrow(FileSystem fileSystem, Path from, Path to) throws IOException {
    if (!fileSystem.rename(from, to)) {
      throw fileSystem.exists(from) && fileSystem.exists(to.getParent())
          ? new IOException("cannot rename " + from + " to " + to)
          : new FileNotFoundException(from.toString());
    }
  }

  @Override
  public void delete(String path) throws IOException {
    runWithClient(fileSystem -> fileSystem.delete(new Path(path), true));
  }

  @Override
  public void deleteIfEmpty(String path) throws IOException {
    try {
      runWithClient(fileSystem -> {
        if (!fileSystem.listStatusIterator(new Path(path)).hasNext()) {
          fileSystem.delete(new Path(path), false);
        }
      });
    } catch (FileNotFoundException alreadyDeleted) {
      // Nothing is left to delete.
    }
  }

  private void runWithClient(Change change) throws IOException {
    try (FileSystemLease client = access.leaseFileSystem(directory)) {
      change.apply(client.fileSystem());
    }
  }

  private String getScheme() {
    return new Path(directory).toUri().getScheme();
  }

  private boolean hasAtomicUploads(FileSystem fileSystem) throws IOException {
    return ATOMIC_UPLOAD_SCHEMES.contains(getScheme())
        || fileSystem.hasPathCapability(
            new Path(directory), CommonPathCapabilities.ABORTABLE_STREAM);
  }

  private static final class Upload extends StagedOutput {
    private final FileSystemLease client;
    private final Path file;
    private final boolean durable;
    private final FSDataOutputStream stream;

    Upload(FileSystemLease client, Path file, CreateOptions createOptions) throws IOException {
      super(ByteBuffer.allocate(BUFFER_BYTES));
      this.client = client;
      this.file = file;
      this.durable = createOptions.durable();
      // Names are unique, and a check for an existing object would cost a request.
      this.stream = client.fileSystem().create(file, true);
      String replaced = createOptions.permissionsSource();
      if (replaced != null) {
        try {
          copyPermissions(client.fileSystem(), new Path(replaced), file);
        } catch (IOException e) {
          stream.close();
          throw e;
        }
      }
    }

    private static void copyPermissions(FileSystem fileSystem, Path from, Path to)
        throws IOException {
      if (fileSystem.hasPathCapability(to, CommonPathCapabilities.FS_PERMISSIONS)
          && fileSystem.exists(from)) {
        FileStatus old = fileSystem.getFileStatus(from);
        fileSystem.setPermission(to, old.getPermission());
        try {
          fileSystem.setOwner(to, null, old.getGroup());
        } catch (AccessControlException | AccessDeniedException notAMember) {
          // The file keeps its directory's group.
        }
      }
    }

    @Override
    void drain(ByteBuffer full) throws IOException {
      stream.write(full.array(), full.arrayOffset(), full.limit());
    }

    @Override
    void complete() throws IOException {
      if (durable && stream.hasCapability(StreamCapabilities.HSYNC)) {
        stream.hsync();
      }
      stream.close();
      client.close();
    }

    @Override
    void discard() throws IOException {
      try (client) {
        if (stream.hasCapability(StreamCapabilities.ABORTABLE_STREAM)) {
          stream.abort();
          return;
        }
        try {
          stream.close();
        } finally {
          client.fileSystem().delete(file, false);
        }
      }
    }
  }
}
