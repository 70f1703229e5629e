package io.tensorckpt.io;

import io.tensorckpt.tensor.FailureKind;
import java.io.Serializable;
import java.util.stream.Stream;
import org.apache.hadoop.fs.FileStatus;
import org.jspecify.annotations.Nullable;

/**
 * A file's status at listing time. Reading the file fails if it has changed since then.
 *
 * @param path qualified and literal, never URI-escaped: {@code file:/my models/a.pt}
 * @param modificationTime milliseconds since the epoch
 * @param version identifies the content: a nanosecond timestamp, an ETag or a commit hash
 * @param status Hadoop's status, with the ETag or block locations; null on the local disk and in an
 *     archive
 * @param member where the content is stored, if that is inside another file
 */
public record StoredFile(
    String path,
    long length,
    long modificationTime,
    String version,
    @Nullable FileStatus status,
    @Nullable ArchiveMember member)
    implements Serializable {
  private static final String GZIP_SUFFIX = ".gz";

  public StoredFile(
      String path,
      long length,
      long modificationTime,
      String version,
      @Nullable FileStatus status) {
    this(path, length, modificationTime, version, status, null);
  }

  /** Returns the last component of the path, without {@code .gz} for a gzip file's content. */
  public String name() {
    boolean isContent = member != null && member.isGzip() && path.endsWith(GZIP_SUFFIX);
    return isContent ? PathUtils.getStem(path) : PathUtils.getFileName(path);
  }

  public String parentDirectory() {
    return PathUtils.getParent(path);
  }

  public boolean isLocal() {
    return member == null ? status == null : member.range().file().isLocal();
  }

  /** Returns the archives that contain this file, innermost first. */
  public Stream<StoredFile> listContainers() {
    return member == null
        ? Stream.empty()
        : Stream.concat(Stream.of(member.range().file()), member.range().file().listContainers());
  }

  /** Returns the file on the file system: this one, or the archive that contains it. */
  public StoredFile getOutermostFile() {
    return member == null ? this : member.range().file().getOutermostFile();
  }

  /** Returns the content of the outermost compressed stream that holds this file, or null. */
  public @Nullable StoredFile findCompressedStream() {
    if (member == null) {
      return null;
    }
    StoredFile outer = member.range().file().findCompressedStream();
    return outer == null && member.isCompressed() ? this : outer;
  }

  public FileRange toRange() {
    return new FileRange(this, 0, length);
  }

  FileReadException createChangedException() {
    return new FileReadException(
        path,
        "the file was changed, replaced or deleted after the query was planned; load it again",
        FailureKind.UNAVAILABLE);
  }
}
