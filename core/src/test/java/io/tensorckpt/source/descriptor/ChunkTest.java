package io.tensorckpt.source.descriptor;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorckpt.io.FileRange;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.testing.SafetensorsBuilder;
import java.util.ArrayList;
import java.util.List;
import net.jqwik.api.ForAll;
import net.jqwik.api.Property;
import net.jqwik.api.constraints.IntRange;
import net.jqwik.api.constraints.LongRange;
import net.jqwik.api.constraints.Size;
import org.junit.jupiter.api.Test;

class ChunkTest {
  private static final List<DType> DTYPES =
      List.of(DType.FLOAT32, DType.BOOL, DType.INT4, DType.UINT2, DType.COMPLEX128, DType.Q8_0);

  @Property(seed = "1", tries = 500)
  void chunksCoverTensorExactly(
      @ForAll @IntRange(max = 5) int type,
      @ForAll @Size(max = 4) List<@LongRange(max = 7) Long> sizes,
      @ForAll @IntRange(min = 1, max = 300) int maxBytes) {
    DType dtype = DTYPES.get(type);
    List<Long> dims = new ArrayList<>(sizes);
    if (dtype.kind() == DType.Kind.BLOCK) {
      dims.add(2L * dtype.unitElements());
    }
    TensorDescriptor tensor =
        SafetensorsBuilder.createDescriptor(
            "w", dtype, Shape.of(dims.stream().mapToLong(dim -> dim).toArray()));
    long elements = 0;
    long bytes = 0;
    List<Chunk> chunks = Chunk.split(tensor, maxBytes);
    for (Chunk chunk : chunks) {
      ByteSource data = chunk.tensor().data();
      List<FileRange> ranges = new ArrayList<>();
      data.collectFileRanges(0, data.length(), ranges::add);
      if (data.length() > 0) {
        assertThat(ranges).containsExactly(new FileRange(tensor.file(), bytes, data.length()));
      }
      assertThat(chunk.offset()).isEqualTo(elements);
      assertThat(chunk.offset() % dtype.unitElements()).isZero();
      assertThat(chunk.tensor().shape().rank()).isEqualTo(dims.size());
      assertThat(data.length()).isLessThanOrEqualTo(Math.max(maxBytes, dtype.unitBytes()));
      elements += chunk.tensor().numel();
      bytes += data.length();
    }
    assertThat(chunks).isNotEmpty();
    assertThat(elements).isEqualTo(tensor.numel());
    assertThat(bytes).isEqualTo(tensor.data().length());
  }

  @Test
  void splitsOutermostAxisThatFits() {
    TensorDescriptor tensor =
        SafetensorsBuilder.createDescriptor("w", DType.INT8, Shape.of(2, 3, 4));
    assertThat(Chunk.split(tensor, 12))
        .map(ChunkTest::formatShape)
        .containsExactly("[1, 3, 4]", "[1, 3, 4]");
    assertThat(Chunk.split(tensor, 11))
        .map(ChunkTest::formatShape)
        .containsExactly("[1, 2, 4]", "[1, 1, 4]", "[1, 2, 4]", "[1, 1, 4]");
  }

  private static String formatShape(Chunk chunk) {
    return chunk.tensor().shape().toString();
  }
}
