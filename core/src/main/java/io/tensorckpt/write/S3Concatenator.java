package io.tensorckpt.write;

import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.FileSystemLease;
import io.tensorckpt.io.Threads;
import io.tensorckpt.util.Metric;
import java.io.FileNotFoundException;
import java.io.IOException;
import java.io.InterruptedIOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.Semaphore;
import java.util.stream.IntStream;
import org.apache.hadoop.fs.MultipartUploader;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.UploadHandle;
import org.apache.hadoop.util.functional.FutureIO;

/** Creates an object from ranges of others, as a multipart upload whose parts S3 copies. */
record S3Concatenator(FileAccess access) implements Concatenator {
  private static final long MIN_PART_BYTES = 5 << 20;

  /** Small enough for S3A's request timeout. It grows to keep within S3's 10,000 parts. */
  private static final long REQUEST_BYTES = 64 << 20;

  private static final int MAX_REQUESTS_FOR_SIZE = 4000;
  private static final int CONCURRENT_COPIES = 8;

  /** Keeps the copies of all files and partitions in a JVM within S3A's pool of connections. */
  private static final Semaphore UPLOAD_PERMITS = new Semaphore(Threads.MAX_CONCURRENT_REQUESTS);

  @Override
  public long getMinPartBytes() {
    return MIN_PART_BYTES;
  }

  @Override
  public boolean acceptsRanges() {
    return true;
  }

  @Override
  public Optional<String> concatenate(List<Part> parts) throws IOException {
    String path = parts.get(0).path() + "-joined";
    return copyParts(parts, path) ? Optional.of(path) : Optional.empty();
  }

  /**
   * Creates or atomically replaces the object at {@code path}.
   *
   * @return false, having changed nothing, if the store refuses to copy a part
   * @throws FileNotFoundException if the first part's file was deleted, also during the copy
   */
  boolean copyParts(List<Part> parts, String path) throws IOException {
    UPLOAD_PERMITS.acquireUninterruptibly();
    try {
      access.throwIfCancelled();
      return runUpload(parts, path);
    } finally {
      UPLOAD_PERMITS.release();
    }
  }

  private boolean runUpload(List<Part> parts, String path) throws IOException {
    Path target = new Path(path);
    List<Part> requests = splitIntoRequests(parts);
    try (FileSystemLease lease = access.leaseFileSystem(path);
        MultipartUploader uploader = lease.fileSystem().createMultipartUploader(target).build()) {
      UploadHandle upload = FutureIO.awaitFuture(uploader.startUpload(target));
      boolean isCompleted = false;
      try {
        S3aPartCopier copier = new S3aPartCopier(lease.fileSystem(), target, upload);
        Object[] copiedParts = new Object[requests.size()];
        try {
          access
              .threads()
              .forEach(
                  CONCURRENT_COPIES,
                  IntStream.range(0, requests.size()).boxed().toList(),
                  i -> copiedParts[i] = copier.copyPart(requests.get(i), i + 1));
        } catch (FileNotFoundException | InterruptedIOException e) {
          throw e;
        } catch (IOException refused) {
          FileWriter.logFallback(path, refused);
          return false;
        }
        // Another job may have revoked this one during a long copy.
        lease.fileSystem().getFileStatus(new Path(parts.get(0).path()));
        long length = parts.stream().mapToLong(Part::length).sum();
        copier.completeUpload(List.of(copiedParts), length);
        isCompleted = true;
        access.metrics().add(Metric.BYTES_COPIED, length);
        access.metrics().add(Metric.COPY_REQUESTS, requests.size());
        return true;
      } finally {
        if (!isCompleted) {
          // A failure to abort leaves parts for the bucket's lifecycle rules.
          uploader.abort(upload, target).exceptionally(failure -> null).join();
        }
      }
    }
  }

  private static List<Part> splitIntoRequests(List<Part> parts) {
    long maxBytes =
        Math.max(
            REQUEST_BYTES, parts.stream().mapToLong(Part::length).sum() / MAX_REQUESTS_FOR_SIZE);
    List<Part> requests = new ArrayList<>();
    for (Part part : parts) {
      long count = (part.length() + maxBytes - 1) / maxBytes;
      for (long i = 0; i < count; i++) {
        long start = part.length() * i / count;
        long end = part.length() * (i + 1) / count;
        requests.add(new Part(part.path(), part.offset() + start, end - start));
      }
    }
    return requests;
  }
}
