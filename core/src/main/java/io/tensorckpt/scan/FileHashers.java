package io.tensorckpt.scan;

import io.tensorckpt.io.FileRange;
import io.tensorckpt.io.ReadListener;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.manifest.FileDigest;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;

/** Passes a session's reads to the hasher of each requested file, until it is closed. */
final class FileHashers implements ReadListener, AutoCloseable {
  private static final int MAX_TOTAL_BUFFER_BYTES = 8 << 20;
  private static final int MIN_BUFFER_BYTES = 1 << 10;

  private final ReadSession session;
  private final Map<StoredFile, FileHasher> hashersByFile = new LinkedHashMap<>();

  FileHashers(List<DigestScan.Request> requests, ReadSession session) {
    this.session = session;
    int bufferBytes =
        Math.max(
            MIN_BUFFER_BYTES,
            Math.min(FileHasher.MAX_BUFFER_BYTES, MAX_TOTAL_BUFFER_BYTES / requests.size()));
    for (DigestScan.Request request : requests) {
      hashersByFile.put(
          request.file(),
          new FileHasher(request.file(), request.expectedDigests(), session, bufferBytes));
    }
    session.setListener(this);
  }

  /** Starts the digest of a file that {@code session} reads from start to end. */
  static FileHashers ofSha256(StoredFile file, ReadSession session) {
    FileDigest unknown = new FileDigest(FileDigest.Algorithm.SHA256, List.of(""), List.of());
    FileHashers hashers =
        new FileHashers(List.of(new DigestScan.Request(file, List.of(unknown))), session);
    hashers.startRanges(List.of(file.toRange()));
    return hashers;
  }

  /** Returns the digest that {@link #ofSha256} started, in hexadecimal. */
  String finishSha256(StoredFile file) {
    finish();
    return getHasher(file.toRange()).getActualDigest();
  }

  /** Hashes each file up to its range in {@code ranges}, which the scan reads next. */
  void startRanges(List<FileRange> ranges) {
    ranges.forEach(range -> getHasher(range).setActiveRangeEnd(range.end()));
    ranges.forEach(range -> getHasher(range).advanceTo(range.offset()));
  }

  private FileHasher getHasher(FileRange range) {
    return Objects.requireNonNull(hashersByFile.get(range.file()));
  }

  @Override
  public void beforeRead(StoredFile file, long position) {
    FileHasher hasher = hashersByFile.get(file);
    if (hasher != null) {
      hasher.beforeRead(position);
    }
  }

  @Override
  public void afterRead(StoredFile file, long position, ByteBuffer bytes) {
    FileHasher hasher = hashersByFile.get(file);
    if (hasher != null) {
      hasher.afterRead(position, bytes);
    }
  }

  /** Hashes the rest of each file. An archive is last, so that its members' reads advance it. */
  List<DigestScan.Result> finish() {
    List<DigestScan.Result> results = new ArrayList<>();
    hashersByFile.forEach(
        (file, hasher) -> results.add(new DigestScan.Result(file.path(), hasher.finish(), null)));
    return results;
  }

  @Override
  public void close() {
    session.setListener(null);
  }
}
