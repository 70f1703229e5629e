package io.tensorckpt.source.descriptor;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorckpt.io.FileRange;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.kernel.Kernels;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.ConcatenatedSource;
import io.tensorckpt.source.FileSource;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.tensor.Tensor;
import io.tensorckpt.testing.TestCheckpoints;
import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Random;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class ConvertedSourceTest {
  @TempDir Path directory;
  private final Random random = new Random(1);

  @ParameterizedTest
  @CsvSource({
    "FLOAT32, BFLOAT16, 100001",
    "INT4, FLOAT64, 1001",
    "INT2, FLOAT4_E2M1FN, 1003",
    "Q4_K, FLOAT16, 2560",
    "COMPLEX64, COMPLEX32, 3001"
  })
  void rangeReadsMatchFullCast(DType from, DType to, long count) throws IOException {
    TensorDescriptor stored = writeRandomTensor(from, count);
    byte[] expected = Kernels.cast(TestCheckpoints.loadTensor(stored), to).data();
    ByteSource converted = ConvertedSource.of(stored, to);
    assertThat(TestCheckpoints.readBytes(converted)).isEqualTo(expected);
    try (ReadSession session = new ReadSession(TestCheckpoints.ACCESS)) {
      for (int i = 0; i < 50; i++) {
        int start = random.nextInt(expected.length);
        int end = start + random.nextInt(Math.min(2000, expected.length - start) + 1);
        assertThat(converted.read(session, start, end - start).array())
            .isEqualTo(Arrays.copyOfRange(expected, start, end));
      }
    }
  }

  @ParameterizedTest
  @CsvSource({"FLOAT32, BFLOAT16, 600", "FLOAT16, FLOAT64, 1001", "INT4, FLOAT32, 400"})
  void splitPreservesContent(DType from, DType to, long chunkBytes) throws IOException {
    ByteSource converted = ConvertedSource.of(writeRandomTensor(from, 1000), to);
    ByteSource joined = ConcatenatedSource.of(converted.split(0, converted.length(), chunkBytes));
    assertThat(TestCheckpoints.readBytes(joined)).isEqualTo(TestCheckpoints.readBytes(converted));
  }

  @Test
  void conversionsCompose() throws IOException {
    TensorDescriptor stored = writeRandomTensor(DType.BFLOAT16, 70_000);
    TensorDescriptor half =
        stored.withData(DType.FLOAT16, stored.shape(), ConvertedSource.of(stored, DType.FLOAT16));
    Tensor twice =
        Kernels.cast(
            Kernels.cast(TestCheckpoints.loadTensor(stored), DType.FLOAT16), DType.FLOAT32);
    assertThat(TestCheckpoints.readBytes(ConvertedSource.of(half, DType.FLOAT32)))
        .isEqualTo(twice.data());
  }

  @Test
  void readsOnlyOverlappingBlocksOnce() throws IOException {
    TensorDescriptor stored = writeRandomTensor(DType.Q8_0, 320);
    ByteSource converted = ConvertedSource.of(stored, DType.FLOAT32);
    List<FileRange> ranges = new ArrayList<>();
    converted.collectFileRanges(130, 128, ranges::add);
    assertThat(ranges).containsExactly(new FileRange(stored.file(), 34, 68));
    try (ReadSession session = new ReadSession(TestCheckpoints.ACCESS)) {
      for (int cursor = 0; cursor < converted.length(); cursor += 10) {
        converted.read(session, cursor, 10);
      }
      assertThat(session.bytesRead()).isEqualTo(stored.data().length());
    }
  }

  private TensorDescriptor writeRandomTensor(DType dtype, long count) throws IOException {
    byte[] content = new byte[(int) dtype.byteCount(count)];
    random.nextBytes(content);
    FileSource bytes =
        (FileSource) TestCheckpoints.writeSource(directory.resolve("weights"), content);
    return new TensorDescriptor("w", dtype, Shape.of(count), bytes, bytes.file());
  }
}
