package io.tensorckpt.io;

import java.io.FileNotFoundException;
import java.io.IOException;
import java.nio.file.AccessDeniedException;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.Deque;
import java.util.List;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import java.util.WeakHashMap;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.EtagSource;
import org.apache.hadoop.fs.FSDataInputStream;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.LocatedFileStatus;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.RemoteIterator;
import org.apache.hadoop.security.AccessControlException;
import org.apache.hadoop.util.functional.FutureIO;

/** A client for HDFS, S3 or any other Hadoop file system. */
final class HadoopFileSystemClient implements RemoteClient {
  /** Object stores that list recursively without a request for each directory. */
  private static final Set<String> FLAT_LISTING_SCHEMES = Set.of("s3", "s3a", "gs");

  /**
   * File systems whose listings and responses quote ETags differently, which S3A reports as a
   * modified object.
   */
  private static final Set<FileSystem> INCONSISTENT_ETAG_FILE_SYSTEMS =
      Collections.synchronizedSet(Collections.newSetFromMap(new WeakHashMap<>()));

  private final FileSystem fileSystem;

  HadoopFileSystemClient(FileSystem fileSystem) {
    this.fileSystem = fileSystem;
  }

  @Override
  public Optional<StoredFile> findFile(String path) throws IOException {
    Optional<FileStatus> found = findStatus(path).filter(FileStatus::isFile);
    return found.isEmpty() ? Optional.empty() : Optional.of(toLocatedFile(path, found.get()));
  }

  @Override
  public Optional<List<StoredFile>> findFiles(String path, DirectoryFilter filter)
      throws IOException {
    Optional<FileStatus> found = findStatus(path);
    if (found.isEmpty()) {
      return Optional.empty();
    }
    return Optional.of(
        found.get().isFile() ? List.of(toLocatedFile(path, found.get())) : listFiles(path, filter));
  }

  @Override
  public List<StoredFile> listFiles(String directory, DirectoryFilter filter) throws IOException {
    List<StoredFile> files = new ArrayList<>();
    // A flat recursive listing is wasteful if the filter rejects all subdirectories.
    boolean isFlat =
        FLAT_LISTING_SCHEMES.contains(getScheme()) && filter.shouldDescend("directory");
    Deque<String> directories = new ArrayDeque<>(List.of(directory));
    while (!directories.isEmpty()) {
      String parent = directories.pop();
      Path start = new Path(parent);
      int prefixLength = PathUtils.resolve(start.toUri().getPath(), "").length();
      try {
        RemoteIterator<LocatedFileStatus> listing =
            isFlat ? fileSystem.listFiles(start, true) : fileSystem.listLocatedStatus(start);
        while (listing.hasNext()) {
          FileStatus status = listing.next();
          String fullPath = status.getPath().toUri().getPath();
          if (fullPath.length() <= prefixLength) {
            continue; // Listing a file returns the file itself.
          }
          String relativePath = fullPath.substring(prefixLength);

          if (!status.isFile() && filter.shouldDescend(relativePath)) {
            directories.push(PathUtils.resolve(parent, relativePath));
          } else if (status.isFile() && filter.acceptsFile(relativePath)) {
            files.add(toStoredFile(PathUtils.resolve(parent, relativePath), status));
          }
        }
      } catch (FileNotFoundException e) {
        // A trainer may delete old steps during the listing.
        if (parent.equals(directory)) {
          throw e;
        }
      } catch (AccessControlException | AccessDeniedException e) {
        filter.onPermissionDenied(FileReadException.of(parent, new StorageException(e)));
      }
    }
    return files;
  }

  @Override
  public boolean isDirectory(String path) throws IOException {
    return findStatus(path).filter(FileStatus::isDirectory).isPresent();
  }

  @Override
  public List<String> listChildNames(String directory, boolean directoriesOnly) throws IOException {
    Path parent = fileSystem.makeQualified(new Path(directory));
    try {
      return Arrays.stream(fileSystem.listStatus(parent))
          .filter(entry -> !(entry.isFile() && (directoriesOnly || entry.getPath().equals(parent))))
          .map(entry -> entry.getPath().getName())
          .toList();
    } catch (FileNotFoundException e) {
      return List.of();
    }
  }

  @Override
  public void fetchRange(FileRange range, byte[] destination) throws IOException {
    StoredFile file = range.file();
    FileStatus status =
        INCONSISTENT_ETAG_FILE_SYSTEMS.contains(fileSystem)
            ? verifyUnchanged(file)
            : Objects.requireNonNull(file.status());
    try {
      readRange(range, status, destination);
    } catch (IOException e) {
      FileStatus current;
      try {
        current = verifyUnchanged(file);
      } catch (IOException unreachable) {
        e.addSuppressed(unreachable);
        throw e;
      }
      if (getRawEtag(current).equals(getRawEtag(status))) {
        throw e;
      }
      INCONSISTENT_ETAG_FILE_SYSTEMS.add(fileSystem);
      readRange(range, current, destination);
    }
  }

  private void readRange(FileRange range, FileStatus status, byte[] destination)
      throws IOException {
    boolean isVerified;
    try (FSDataInputStream in = open(status)) {
      isVerified = verifiesEtags(in, range.file());
      in.readFully(range.offset(), destination, 0, Math.toIntExact(range.length()));
    }
    if (!isVerified) {
      verifyUnchanged(range.file());
    }
  }

  private FSDataInputStream open(FileStatus status) throws IOException {
    if (!isS3()) {
      return fileSystem.open(status.getPath());
    }
    return FutureIO.awaitFuture(
        fileSystem
            .openFile(status.getPath())
            .withFileStatus(status)
            .opt("fs.option.openfile.read.policy", "random")
            .opt("fs.s3a.experimental.input.fadvise", "random")
            .opt("fs.s3a.readahead.range", "0")
            .build());
  }

  /** Returns the current status of {@code file}, or throws if it changed after it was listed. */
  private FileStatus verifyUnchanged(StoredFile file) throws IOException {
    // Object stores report milliseconds in listings, but only seconds in HEAD responses.
    long resolution = getScheme().endsWith("hdfs") ? 1 : 1000;
    FileStatus current = findStatus(file.path()).orElseThrow(file::createChangedException);
    // Only the ETag distinguishes two writes of equal length within one second.
    String etag = getUnquotedEtag(current);
    if (current.getLen() != file.length()
        || current.getModificationTime() / resolution != file.modificationTime() / resolution
        || (!etag.isEmpty() && !file.version().isEmpty() && !etag.equals(file.version()))) {
      throw file.createChangedException();
    }
    return current;
  }

  /** Returns the ETag without quotes, which some stores include in HEAD responses only. */
  private static String getUnquotedEtag(FileStatus status) {
    return getRawEtag(status).replace("\"", "");
  }

  private static String getRawEtag(FileStatus status) {
    return status instanceof EtagSource source && source.getEtag() != null ? source.getEtag() : "";
  }

  /** Returns whether {@code in} checks each response's ETag, as S3A's classic stream does. */
  private boolean verifiesEtags(FSDataInputStream in, StoredFile file) {
    Configuration settings = fileSystem.getConf();
    return in.getWrappedStream().getClass().getName().endsWith(".S3AInputStream")
        && !file.version().isEmpty()
        && settings.getTrimmed("fs.s3a.change.detection.source", "etag").equals("etag")
        && settings.getTrimmed("fs.s3a.change.detection.mode", "server").matches("server|client");
  }

  /** Avoids {@code FileSystem.getScheme}, which is an optional operation. */
  private String getScheme() {
    return String.valueOf(fileSystem.getUri().getScheme());
  }

  private boolean isS3() {
    return fileSystem.getClass().getName().endsWith(".S3AFileSystem");
  }

  private Optional<FileStatus> findStatus(String path) throws IOException {
    try {
      return Optional.of(fileSystem.getFileStatus(new Path(path)));
    } catch (FileNotFoundException e) {
      return Optional.empty();
    }
  }

  private StoredFile toLocatedFile(String path, FileStatus status) throws IOException {
    return toStoredFile(
        path,
        status instanceof EtagSource || isS3()
            ? status
            : new LocatedFileStatus(
                status, fileSystem.getFileBlockLocations(status, 0, status.getLen())));
  }

  /** Keeps the requested {@code path}, since the file system may normalize it differently. */
  private static StoredFile toStoredFile(String path, FileStatus status) {
    return new StoredFile(
        path, status.getLen(), status.getModificationTime(), getUnquotedEtag(status), status);
  }
}
