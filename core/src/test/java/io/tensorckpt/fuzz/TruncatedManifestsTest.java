package io.tensorckpt.fuzz;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorckpt.manifest.FileDigest;
import java.io.IOException;
import java.io.RandomAccessFile;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** A truncated manifest yields an error or fewer files, and never another digest for a file. */
class TruncatedManifestsTest {
  @Test
  void truncationChangesNoDigest(@TempDir Path tempDirectory) throws IOException {
    for (FixtureCopy fixture : FixtureCopy.copyManifests(tempDirectory)) {
      Map<String, FileDigest> intact = collectDigests(fixture);
      assertThat(intact).as(fixture.name()).isNotEmpty();
      try (RandomAccessFile file = new RandomAccessFile(fixture.file().toFile(), "rw")) {
        for (long length = file.length() - 1; length >= 0; length -= length > 130 ? 37 : 3) {
          file.setLength(length);
          Map<String, FileDigest> truncated = collectDigests(fixture);
          if (fixture.name().endsWith("SHA256SUMS")) {
            // A truncated name denotes a file that an audit reports as missing.
            truncated.keySet().retainAll(intact.keySet());
          }
          assertThat(intact.entrySet()).containsAll(truncated.entrySet());
          String error = fixture.load(false).error();
          if (fixture.name().endsWith(".sig") && !truncated.equals(intact)) {
            assertThat(error).containsPattern("truncated|empty");
          }
        }
      }
    }
  }

  private static Map<String, FileDigest> collectDigests(FixtureCopy fixture) {
    Map<String, FileDigest> digests = new HashMap<>();
    LoadResult.findManifests(fixture.directory()).forEach(it -> digests.putAll(it.digests()));
    return digests;
  }
}
