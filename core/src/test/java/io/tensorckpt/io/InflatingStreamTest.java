package io.tensorckpt.io;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorckpt.tensor.FailureKind;
import io.tensorckpt.testing.TestCheckpoints;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.Random;
import org.apache.commons.compress.compressors.gzip.GzipCompressorOutputStream;
import org.apache.commons.compress.compressors.gzip.GzipParameters;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Compares the decoder with the input of the JDK's encoder. */
class InflatingStreamTest {
  @TempDir Path directory;

  /**
   * Concatenates incompressible bytes, skewed bytes with long codes, 16-bit weights, runs and
   * distant repeats.
   */
  private static byte[] createContent(Random random, int length) {
    byte[] content = new byte[length];
    for (int start = 0, end; start < length; start = end) {
      end = Math.min(length, start + 1 + random.nextInt(90_000));
      int kind = random.nextInt(5);
      int period = 1 + random.nextInt(random.nextBoolean() ? 12 : 32_768);
      for (int i = start; i < end; i++) {
        content[i] =
            switch (kind) {
              case 0 -> (byte) random.nextInt();
              case 1 ->
                  (byte) (Integer.numberOfTrailingZeros(random.nextInt()) * 8 + random.nextInt(8));
              case 2 -> (byte) (i % 2 == 0 ? random.nextInt() : 60 + random.nextInt(3));
              default -> i < period || random.nextInt(400) == 0 ? (byte) i : content[i - period];
            };
      }
    }
    return content;
  }

  private static byte[] gzip(byte[] content, int level) throws IOException {
    ByteArrayOutputStream compressed = new ByteArrayOutputStream();
    GzipParameters parameters = new GzipParameters();
    parameters.setCompressionLevel(level);
    parameters.setFileName("name");
    parameters.setComment("comment");
    try (OutputStream out = new GzipCompressorOutputStream(compressed, parameters)) {
      out.write(content);
    }
    return compressed.toByteArray();
  }

  private StoredFile openGzip(byte[] compressed, long length) throws IOException {
    Path file = Files.write(directory.resolve("content.gz"), compressed);
    StoredFile stored = TestCheckpoints.ACCESS.findFile("file:" + file).orElseThrow();
    return ArchiveMember.ofGzip(stored).toFile(stored.path(), length);
  }

  private static byte[] readRange(ReadSession session, StoredFile file, int position, int count) {
    byte[] bytes = new byte[count];
    session.read(file, position, ByteBuffer.wrap(bytes));
    return bytes;
  }

  @ParameterizedTest
  @ValueSource(ints = {0, 1, 6})
  void readsRandomRangesOfConcatenatedMembers(int level) throws IOException {
    Random random = new Random(level);
    byte[] content = createContent(random, 5 << 20);
    ByteArrayOutputStream compressed = new ByteArrayOutputStream();
    int[] bounds = {0, 20, 20, 3_000_000, content.length};
    for (int i = 1; i < bounds.length; i++) {
      compressed.write(gzip(Arrays.copyOfRange(content, bounds[i - 1], bounds[i]), level));
    }
    compressed.write(new byte[100]);
    StoredFile file = openGzip(compressed.toByteArray(), content.length);
    try (ReadSession session = new ReadSession(TestCheckpoints.ACCESS)) {
      for (int i = 0; i < 30; i++) {
        int position = random.nextInt(content.length);
        int count = Math.min(content.length - position, random.nextInt(1 << random.nextInt(19)));
        assertThat(ByteBuffer.wrap(readRange(session, file, position, count)))
            .isEqualTo(ByteBuffer.wrap(content, position, count));
      }
      assertThat(Arrays.mismatch(readRange(session, file, 0, content.length), content))
          .isEqualTo(-1);
    }
    try (ReadSession session = new ReadSession(TestCheckpoints.ACCESS)) {
      readRange(session, file, content.length - 1, 1);
      assertThat(session.bytesRead())
          .as("a seek resumes at an indexed point")
          .isLessThan(1_300_000);
    }
  }

  @Test
  void flippedBitYieldsErrorOrOriginalContent() throws IOException {
    Random random = new Random(1);
    byte[] content = Arrays.copyOfRange(createContent(random, 400_000), 0, 3000);
    Arrays.fill(content, 500, 1500, (byte) 7);
    byte[] compressed = gzip(content, 6);
    int errorCount = 0;
    for (int i = 0; i < 500; i++) {
      byte[] damaged = compressed.clone();
      damaged[random.nextInt(i % 2 == 0 ? 100 : damaged.length)] ^= (byte) (1 << random.nextInt(8));
      try (ReadSession session = new ReadSession(TestCheckpoints.ACCESS)) {
        assertThat(readRange(session, openGzip(damaged, content.length), 0, content.length))
            .isEqualTo(content);
      } catch (FileReadException e) {
        assertThat(e.kind()).isEqualTo(FailureKind.CORRUPT);
        errorCount++;
      }
    }
    assertThat(errorCount).isGreaterThan(400);
  }

  @Test
  void rejectsContentLongerThanDeclared() throws IOException {
    StoredFile file = openGzip(gzip(new byte[100], 6), 99);
    try (ReadSession session = new ReadSession(TestCheckpoints.ACCESS)) {
      assertThatThrownBy(() -> readRange(session, file, 0, 99))
          .hasMessageContaining("beyond its stated size of 99");
    }
  }
}
