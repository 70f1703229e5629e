package io.tensorckpt.io;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorckpt.testing.CustomSchemeFileSystem;
import java.io.IOException;
import java.io.RandomAccessFile;
import java.nio.ByteBuffer;
import java.nio.file.Path;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class ReadAheadTest {
  private static final int STEP = 1_000_003;
  private static final long LENGTH = 400L * STEP;

  @Test
  void fetchesLongRangeOnceInLargeBlocks(@TempDir Path directory) throws IOException {
    Path path = directory.resolve("long");
    try (RandomAccessFile sparse = new RandomAccessFile(path.toFile(), "rw")) {
      for (long end = STEP; end <= LENGTH; end += STEP) {
        sparse.seek(end - Long.BYTES);
        sparse.writeLong(end);
      }
    }
    FileAccess access = CustomSchemeFileSystem.createAccess("read-ahead");
    StoredFile file = access.findFile("other:" + path).orElseThrow();
    CustomSchemeFileSystem.REQUEST_COUNT.set(0);
    try (ReadSession session = new ReadSession(access)) {
      session.prefetch(file.toRange());
      ByteBuffer part = ByteBuffer.allocate(STEP);
      for (long end = STEP; end <= LENGTH; end += STEP) {
        session.read(file, end - STEP, part.clear());
        assertThat(part.getLong(STEP - Long.BYTES)).isEqualTo(end);
      }
      assertThat(session.bytesRead()).isEqualTo(LENGTH);
    }
    assertThat(CustomSchemeFileSystem.REQUEST_COUNT.get())
        .isBetween((int) (LENGTH / (64 << 20)), (int) (LENGTH / (5 << 20)));
  }
}
