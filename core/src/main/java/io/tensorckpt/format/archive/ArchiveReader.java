package io.tensorckpt.format.archive;

import io.tensorckpt.format.Limits;
import io.tensorckpt.format.zip.ZipDirectory;
import io.tensorckpt.format.zip.ZipMember;
import io.tensorckpt.io.ArchiveMember;
import io.tensorckpt.io.FileRange;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.io.PipelinedStream;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.io.Threads;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.ByteSourceInputStream;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.TreeMap;
import org.jspecify.annotations.Nullable;

/**
 * Lists the files in a tar, zip or gzip file, and in the archives nested in it. They share one
 * expansion limit.
 */
public final class ArchiveReader {

  /** Exceeds any real length, and leaves room to add an offset. */
  private static final long PROVISIONAL_LENGTH = Long.MAX_VALUE / 2;

  /** A zip file is read in one pass only if at least this fraction of it is deflated. */
  private static final double MIN_DEFLATED_FRACTION = 0.9;

  private final @Nullable MemberScanner scanner;
  private final ReadSession session;
  private final Limits limits;
  private final long storedBytes;
  private long expandedBytes;

  /** Creates a reader for {@code outermost}, a file that is not in an archive. */
  public ArchiveReader(
      StoredFile outermost, ReadSession session, Limits limits, @Nullable MemberScanner scanner) {
    this.scanner = scanner;
    this.session = session;
    this.limits = limits;
    storedBytes = outermost.length();
  }

  public ReadSession getSession() {
    return session;
  }

  /** Returns whether {@code head}, as ISO 8859-1 text, starts a tar, zip or gzip file. */
  public static boolean matchesSignature(String head) {
    return isZip(head)
        || isGzip(head)
        || TarLister.matchesSignature(head.getBytes(StandardCharsets.ISO_8859_1));
  }

  private static boolean isZip(String head) {
    return head.startsWith("PK\3\4") || head.startsWith("PK\5\6");
  }

  private static boolean isGzip(String head) {
    return head.startsWith("\u001f\u008b");
  }

  /**
   * Returns the members of {@code archive}. For a gzip file that holds no tar archive, returns its
   * content under the same path. A gzip file is decoded to its end, which verifies its CRC.
   *
   * @param head satisfies {@link #matchesSignature}
   */
  public List<StoredFile> listMembers(StoredFile archive, String head) throws IOException {
    MemberTable members = new MemberTable(this::countExpandedBytes);
    if (isGzip(head)) {
      List<StoredFile> files = new ArrayList<>();
      runPass(archive, () -> files.addAll(listGzip(archive, members)));
      return files;
    } else if (isZip(head)) {
      addZipMembers(archive, members);
      List<StoredFile> files = members.toFiles(archive);
      if (scanner != null && !archive.isLocal()) {
        scanDeflatedMembers(archive, files, scanner);
      }
      return files;
    }
    TarLister.addMembers(
        new ByteSourceInputStream(session, ByteSource.of(archive)),
        members,
        (name, offset, length) -> {});
    return members.toFiles(archive);
  }

  private void runPass(StoredFile archive, Threads.IoRunnable pass) throws IOException {
    session.prefetch(archive.toRange());
    if (scanner == null) {
      pass.run();
    } else {
      scanner.scanArchive(archive, session, pass);
    }
  }

  private List<StoredFile> listGzip(StoredFile archive, MemberTable members) throws IOException {
    ArchiveMember content = ArchiveMember.ofGzip(archive);
    StoredFile provisional = content.toFile(archive.path(), PROVISIONAL_LENGTH);
    try (PipelinedStream in = new PipelinedStream(content, session)) {
      boolean isTar = TarLister.matchesSignature(in.peekBytes(TarLister.BLOCK_BYTES));
      long length;
      if (isTar) {
        length =
            TarLister.addMembers(
                in,
                members,
                (name, offset, size) -> {
                  FileRange range = new FileRange(provisional, offset, size);
                  scanMember(
                      ArchiveMember.ofStored(range, 0)
                          .toFile(PathUtils.resolve(archive.path(), name), size),
                      offset,
                      in);
                });
      } else {
        in.setGrowthListener(this::countExpandedBytes);
        scanMember(provisional, 0, in);
        length = in.skipToEnd();
      }
      if (scanner != null) {
        scanner.markVerified(content);
      }
      StoredFile file = content.toFile(archive.path(), length);
      return isTar ? members.toFiles(file) : List.of(file);
    }
  }

  private void scanMember(StoredFile member, long offset, PipelinedStream in) {
    in.cacheBoundary(offset, member.length());
    if (scanner != null && member.length() > 0) {
      scanner.scanMember(member, in.getSession());
    }
  }

  /** An audit verifies each member's CRC, and would download it again for its values. */
  private void scanDeflatedMembers(
      StoredFile archive, List<StoredFile> files, MemberScanner memberScanner) throws IOException {
    Map<ArchiveMember, StoredFile> filesByStream =
        new TreeMap<>(Comparator.comparingLong(it -> it.range().offset()));
    files.stream()
        .filter(file -> Objects.requireNonNull(file.member()).isCompressed())
        .forEach(file -> filesByStream.put(file.member(), file));
    if (filesByStream.keySet().stream().mapToLong(it -> it.range().length()).sum()
        < MIN_DEFLATED_FRACTION * (double) archive.length()) {
      return;
    }
    runPass(
        archive,
        () ->
            filesByStream.forEach((stream, file) -> {
              try (PipelinedStream in = new PipelinedStream(stream, session)) {
                scanMember(file, 0, in);
                in.skipNBytes(file.length());
                if (in.read() < 0) {
                  memberScanner.markVerified(stream);
                }
              } catch (IOException | InvalidDataException e) {
                // The reads of this member report the failure, and the other members stay readable.
              }
            }));
  }

  private void addZipMembers(StoredFile archive, MemberTable members) throws IOException {
    for (ZipMember member : ZipDirectory.read(session, ByteSource.of(archive), limits).values()) {
      // Some Windows tools write backslashes, also at the end of a directory's name.
      String path = members.checkEntry(member.name().replace('\\', '/'));
      if (!member.name().endsWith("\\")) {
        ArchiveMember location = member.locateContent(session, archive);
        members.addFile(path, member.size(), zip -> location);
      }
    }
  }

  private void countExpandedBytes(long count) {
    expandedBytes += Math.min(count, Long.MAX_VALUE - expandedBytes);
    limits.checkExpansion(expandedBytes, storedBytes);
  }
}
