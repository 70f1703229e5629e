package io.tensorckpt.checkpoint;

import io.tensorckpt.format.FileMetadata;
import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.RangeSink;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.io.Threads;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.PartiallyReadZipEntries;
import java.io.IOException;
import java.util.HashSet;
import java.util.List;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import java.util.stream.Stream;

/**
 * Verifies the CRCs of the zip members that an audit's scan does not verify, such as sidecars. A
 * gzip file needs no such check, since listing it verifies its CRC.
 */
public final class ZipMemberVerifier {
  private ZipMemberVerifier() {}

  /** Returns an error for each damaged member of the archives that hold the given files. */
  public static List<FileScanResult> findDamagedMembers(
      List<Checkpoint> checkpoints, List<FileScanResult> skippedFiles, FileAccess access) {
    List<StoredFile> members =
        Stream.concat(
                checkpoints.stream().flatMap(checkpoint -> checkpoint.files().stream()),
                skippedFiles.stream().map(FileScanResult::file))
            .flatMap(ZipMemberVerifier::listContainerPaths)
            .distinct()
            .flatMap(archivePath -> listZipMembers(archivePath, access))
            .toList();
    if (members.isEmpty()) {
      return List.of();
    }
    PartiallyReadZipEntries entries = new PartiallyReadZipEntries();
    RangeSink sink = entries.createSink();
    for (Checkpoint checkpoint : checkpoints) {
      checkpoint.tensors().forEach(it -> it.data().collectFileRanges(0, it.data().length(), sink));
    }
    Set<ByteSource> verifiedByScan = new HashSet<>(entries.findEntries());
    return access
        .threads()
        .map(
            Threads.CORE_COUNT,
            members.stream().filter(it -> !verifiedByScan.contains(ByteSource.of(it))).toList(),
            member -> verifyMember(member, access))
        .stream()
        .flatMap(Optional::stream)
        .toList();
  }

  private static Stream<String> listContainerPaths(StoredFile file) {
    return file.listContainers().map(StoredFile::path);
  }

  private static Stream<StoredFile> listZipMembers(String archivePath, FileAccess access) {
    return access.archives().listMembers(archivePath).stream()
        .filter(file -> file.member() != null && file.member().crc() != 0 && file.length() > 0);
  }

  private static Optional<FileScanResult> verifyMember(StoredFile file, FileAccess access) {
    ByteSource content = ByteSource.of(file);
    try (ReadSession session = new ReadSession(access)) {
      if (Objects.requireNonNull(file.member()).isCompressed()) {
        // The seek index holds the CRC of all that has been decoded before.
        content.read(session, content.length() - 1, 1);
      } else {
        content.readAndDiscard(session);
      }
      return Optional.empty();
    } catch (IOException | RuntimeException e) {
      return Optional.of(
          new FileScanResult(
              file,
              FileScanResult.Status.ERROR,
              null,
              new FileMetadata(),
              FileReadException.of(file.path(), e)));
    }
  }
}
