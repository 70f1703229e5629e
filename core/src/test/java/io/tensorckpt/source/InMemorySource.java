package io.tensorckpt.source;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorckpt.io.ReadSession;
import io.tensorckpt.testing.TestCheckpoints;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;
import java.util.List;
import java.util.Random;

/** An in-memory source that counts the bytes read. */
public final class InMemorySource implements ByteSource {
  private static final long serialVersionUID = 1;

  public final byte[] content;
  public long bytesRead;

  public InMemorySource(byte[] content) {
    this.content = content;
  }

  public static InMemorySource ofRandomBytes(Random random, long length) {
    byte[] content = new byte[Math.toIntExact(length)];
    random.nextBytes(content);
    return new InMemorySource(content);
  }

  public static InMemorySource ofLongs(long... values) {
    ByteBuffer buffer = ByteBuffer.allocate(values.length * Long.BYTES);
    buffer.order(ByteOrder.LITTLE_ENDIAN).asLongBuffer().put(values);
    return new InMemorySource(buffer.array());
  }

  /** Checks sequential reads of random lengths, a full read, and a few random-access reads. */
  public static void assertContentEquals(ByteSource bytes, byte[] expected, Random random)
      throws IOException {
    assertThat(bytes.length()).isEqualTo(expected.length);
    try (ReadSession session = new ReadSession(TestCheckpoints.ACCESS)) {
      ByteBuffer actual = ByteBuffer.allocate(expected.length);
      while (actual.position() < expected.length) {
        int count = 1 + random.nextInt(expected.length - actual.position());
        bytes.read(session, actual.position(), actual.limit(actual.position() + count));
      }
      assertThat(Arrays.mismatch(actual.array(), expected)).isEqualTo(-1);
      assertThat(Arrays.mismatch(bytes.toArray(session, 0, expected.length), expected))
          .isEqualTo(-1);
      for (int i = 0; i < 3 && expected.length > 0; i++) {
        int from = random.nextInt(expected.length);
        int count = random.nextInt(Math.min(1000, expected.length - from + 1));
        assertThat(bytes.read(session, from, count).array())
            .isEqualTo(Arrays.copyOfRange(expected, from, from + count));
      }
    }
  }

  @Override
  public long length() {
    return content.length;
  }

  @Override
  public void read(ReadSession session, long position, ByteBuffer destination) {
    bytesRead += destination.remaining();
    destination.put(content, (int) position, destination.remaining());
  }

  @Override
  public List<ByteSource> sources() {
    return List.of();
  }
}
