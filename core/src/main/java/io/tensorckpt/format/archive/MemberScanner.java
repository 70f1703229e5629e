package io.tensorckpt.format.archive;

import io.tensorckpt.io.ArchiveMember;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.io.Threads;
import java.io.IOException;

/**
 * Reads the members of compressed streams during the pass that lists them, so that a query does not
 * decode a stream twice. It is called from many threads.
 */
public interface MemberScanner {
  /** Runs {@code pass}, in which {@code input} reads {@code archive} from start to end. */
  void scanArchive(StoredFile archive, ReadSession input, Threads.IoRunnable pass)
      throws IOException;

  /**
   * Reads {@code member} from start to end, or a part of it. It ignores invalid content.
   *
   * @param member a gzip file's content, as this file or as its container, has a provisional length
   */
  void scanMember(StoredFile member, ReadSession session);

  /** Called after the last member of {@code stream} if its length and CRC are correct. */
  void markVerified(ArchiveMember stream);
}
