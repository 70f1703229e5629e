package io.tensorckpt.scan;

import io.tensorckpt.io.ReadSession;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.manifest.FileDigest;
import io.tensorckpt.util.Formatting;
import java.nio.ByteBuffer;
import java.security.MessageDigest;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import org.jspecify.annotations.Nullable;

/**
 * Computes the digests of one file from the reads of a scan. A digest needs the bytes in order, so
 * this class reads the ranges that the scan skips, and ignores those that it reads early or twice.
 */
final class FileHasher {
  static final int MAX_BUFFER_BYTES = 256 << 10;

  /**
   * The JIT uses the processor's loop over blocks only in a caller that has run thousands of times.
   * A copy of this length also stays in the L1 cache.
   */
  private static final int UPDATE_BYTES = 8 << 10;

  /** Covers the data descriptor after a zip member's content. */
  private static final int MAX_TRAILER_BYTES = 64;

  /** The state of one expected digest. */
  private static final class DigestState {
    final FileDigest expected;
    final List<Long> rangeEnds;
    final MessageDigest digest;
    int rangeIndex;
    String actual = "";
    @Nullable String mismatch;

    DigestState(FileDigest expected, long length) {
      this.expected = expected;
      rangeEnds = expected.rangeEnds().isEmpty() ? List.of(length) : expected.rangeEnds();
      digest = expected.algorithm().createDigest(length);
      long expectedLength = rangeEnds.get(rangeEnds.size() - 1);
      if (expectedLength != length) {
        mismatch = "it has " + length + " bytes, expected " + expectedLength;
      } else if (length == 0) {
        finishRange();
      }
    }

    void update(long position, byte[] bytes, int offset, int length) {
      for (int consumed = 0; consumed < length && mismatch == null; ) {
        long rangeEnd = rangeEnds.get(rangeIndex);
        int count = (int) Math.min(length - consumed, rangeEnd - position - consumed);
        digest.update(bytes, offset + consumed, count);
        consumed += count;
        if (position + consumed == rangeEnd) {
          finishRange();
        }
      }
    }

    private void finishRange() {
      actual = HexFormat.of().formatHex(digest.digest());
      if (!actual.equals(expected.values().get(rangeIndex))) {
        String range =
            expected.rangeEnds().isEmpty()
                ? ""
                : Formatting.format(
                    " of bytes %d to %d",
                    rangeIndex == 0 ? 0 : rangeEnds.get(rangeIndex - 1), rangeEnds.get(rangeIndex));
        mismatch = describeMismatch(expected, rangeIndex, range, actual);
      }
      rangeIndex++;
    }
  }

  private final StoredFile file;
  private final ReadSession session;
  private final List<DigestState> states;

  /** Holds a skipped range, or a copy of a direct buffer, which the JDK hashes in small pieces. */
  private final byte[] buffer;

  private long hashedBytes;

  /** The end of the range that the scan is reading. A read beyond it belongs to a later range. */
  private long activeRangeEnd;

  FileHasher(
      StoredFile file, List<FileDigest> expectedDigests, ReadSession session, int bufferBytes) {
    this.file = file;
    this.session = session;
    states = expectedDigests.stream().map(it -> new DigestState(it, file.length())).toList();
    buffer = new byte[(int) Math.min(bufferBytes, file.length())];
  }

  private static String describeMismatch(
      FileDigest expected, int rangeIndex, String range, String actual) {
    return Formatting.format(
        "its %s%s is %s, expected %s",
        expected.algorithm(), range, actual, expected.values().get(rangeIndex));
  }

  /**
   * Returns what {@link #finish} would for a file of that digest, or empty if it depends on more.
   */
  static Optional<Map<FileDigest, String>> compareSha256(
      List<FileDigest> expectedDigests, String sha256) {
    Map<FileDigest, String> mismatches = new HashMap<>();
    for (FileDigest expected : expectedDigests) {
      if (expected.algorithm() != FileDigest.Algorithm.SHA256 || !expected.rangeEnds().isEmpty()) {
        return Optional.empty();
      } else if (!expected.values().get(0).equals(sha256)) {
        mismatches.put(expected, describeMismatch(expected, 0, "", sha256));
      }
    }
    return Optional.of(mismatches);
  }

  /** Returns the value that {@link #finish} computed for the first expected digest. */
  String getActualDigest() {
    return states.get(0).actual;
  }

  /** Announces that the scan reads the file up to {@code end} next. */
  void setActiveRangeEnd(long end) {
    activeRangeEnd = end;
  }

  void beforeRead(long position) {
    if (position > hashedBytes && position < activeRangeEnd) {
      advanceTo(position);
    }
  }

  void afterRead(long position, ByteBuffer bytes) {
    long end = position + bytes.remaining();
    if (position > hashedBytes) {
      return;
    }
    while (hashedBytes < end) {
      int index = bytes.position() + (int) (hashedBytes - position);
      int count = (int) Math.min(Math.min(UPDATE_BYTES, buffer.length), end - hashedBytes);
      if (bytes.hasArray()) {
        update(bytes.array(), bytes.arrayOffset() + index, count);
      } else {
        bytes.get(index, buffer, 0, count);
        update(buffer, 0, count);
      }
    }
    // By the time that the next range starts, the read-ahead may have moved on to other files.
    if (activeRangeEnd - hashedBytes <= MAX_TRAILER_BYTES && file.member() == null) {
      advanceTo(activeRangeEnd);
    }
  }

  /** Hashes the rest of the file, and describes each expected digest that does not match. */
  Map<FileDigest, String> finish() {
    advanceTo(file.length());
    Map<FileDigest, String> mismatches = new HashMap<>();
    for (DigestState state : states) {
      if (state.mismatch != null) {
        mismatches.put(state.expected, state.mismatch);
      }
    }
    return mismatches;
  }

  /** Hashes the file up to {@code position}. */
  void advanceTo(long position) {
    while (hashedBytes < position) {
      int count = (int) Math.min(buffer.length, position - hashedBytes);
      // The session passes these bytes to afterRead, which advances hashedBytes.
      session.read(file, hashedBytes, ByteBuffer.wrap(buffer, 0, count));
    }
  }

  private void update(byte[] bytes, int offset, int length) {
    for (DigestState state : states) {
      state.update(hashedBytes, bytes, offset, length);
    }
    hashedBytes += length;
  }
}
