package io.tensorckpt.codec;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorckpt.format.MetadataEntry;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.SmallFloat;
import io.tensorckpt.tensor.Tensor;
import io.tensorckpt.testing.TestCheckpoints;
import io.tensorckpt.testing.TestMetadata;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.file.Path;
import java.security.MessageDigest;
import java.util.Arrays;
import java.util.HexFormat;
import java.util.List;
import java.util.Random;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;

@Tag("numeric")
@SuppressWarnings("ByteBufferBackingArray") // Its buffers are whole arrays.
class BlockDecodingTest {
  private static final short ONE_HALF = 0x3800;

  @Test
  void matchesGgufPackageBitForBit() throws Exception {
    Path file = TestCheckpoints.FIXTURES.resolve("gguf/blocks.gguf");
    List<MetadataEntry> facts = TestMetadata.readEntries(file);
    assertThat(TestCheckpoints.loadTensors(file)).hasSize(23);
    for (Tensor tensor : TestCheckpoints.loadTensors(file).values()) {
      float[] values = decode(tensor.dtype(), tensor.data());
      ByteBuffer bytes = allocateLittleEndian(values.length * Float.BYTES);
      bytes.asFloatBuffer().put(values);
      byte[] hash = MessageDigest.getInstance("SHA-256").digest(bytes.array());
      assertThat(facts)
          .contains(
              new MetadataEntry(
                  tensor.dtype().toString(), "string", HexFormat.of().formatHex(hash)));
    }
  }

  @Test
  void matchesGgmlForTypesMissingFromGgufPackage() {
    byte[] q1 = allocateLittleEndian(18).putShort(ONE_HALF).put((byte) 0b101).array();
    assertThat(decode(DType.Q1_0, q1)).startsWith(0.5f, -0.5f, 0.5f, -0.5f).hasSize(128);
    byte[] q2 = allocateLittleEndian(18).putShort(ONE_HALF).put((byte) 0b11100100).array();
    assertThat(decode(DType.Q2_0, q2)).startsWith(-0.5f, 0f, 0.5f, 1f).hasSize(64);
    byte[] q8 =
        allocateLittleEndian(36).putShort(ONE_HALF).put(4, (byte) -3).put(35, (byte) 9).array();
    assertThat(decode(DType.Q8_1, q8)).startsWith(-1.5f, 0f).endsWith(4.5f);
    byte[] q8k =
        allocateLittleEndian(292).putFloat(0.25f).put((byte) -4).put(259, (byte) 2).array();
    assertThat(decode(DType.Q8_K, q8k)).startsWith(-1f, 0f).endsWith(0.5f);
  }

  @Test
  void batchDecodingMatchesUnitDecoding() {
    Random random = new Random(1);
    for (DType dtype : DType.values()) {
      if (dtype.kind() == DType.Kind.BLOCK || dtype.unitBytes() == 1) {
        byte[] stored = new byte[(int) dtype.byteCount(2 * Decoder.BATCH_SIZE + 259)];
        random.nextBytes(stored);
        assertSameAsUnits(dtype, stored);
      }
    }
  }

  @Test
  void vectorFloat8DecodingMatchesScalar() {
    for (DType dtype : List.of(DType.FLOAT8_E4M3FN, DType.FLOAT8_E5M2)) {
      byte[] codes = new byte[256];
      for (int code = 0; code < codes.length; code++) {
        codes[code] = (byte) (Float.isFinite(SmallFloat.of(dtype).decode(code)) ? code : 0);
      }
      assertSameAsUnits(dtype, codes);
    }
  }

  private static void assertSameAsUnits(DType dtype, byte[] stored) {
    Decoder decoder = new Decoder(dtype);
    ByteBuffer units = ByteBuffer.wrap(stored);
    float[] byBatch = decode(dtype, stored);
    float[] byUnit = new float[byBatch.length];
    for (int offset = 0; offset < byUnit.length; offset += dtype.unitElements()) {
      decoder.decode(units, byUnit, offset, dtype.unitElements());
    }
    assertThat(Arrays.mismatch(byBatch, byUnit)).as("first difference in %s", dtype).isEqualTo(-1);
  }

  private static float[] decode(DType dtype, byte[] stored) {
    float[] values = new float[stored.length / dtype.unitBytes() * dtype.unitElements()];
    new Decoder(dtype).decode(ByteBuffer.wrap(stored), values, 0, values.length);
    return values;
  }

  private static ByteBuffer allocateLittleEndian(int bytes) {
    return ByteBuffer.allocate(bytes).order(ByteOrder.LITTLE_ENDIAN);
  }
}
