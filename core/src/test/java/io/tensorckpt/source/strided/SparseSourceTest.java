package io.tensorckpt.source.strided;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.InMemorySource;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.testing.TestCheckpoints;
import java.io.IOException;
import java.util.Arrays;
import java.util.List;
import java.util.Random;
import java.util.stream.LongStream;
import net.jqwik.api.ForAll;
import net.jqwik.api.Property;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class SparseSourceTest {
  @Property(tries = 20, seed = "7")
  void sumsDuplicatesForEveryIndexLayout(@ForAll long seed) throws IOException {
    Random random = new Random(seed);
    int rows = 1 + random.nextInt(40_000);
    int columns = 1 + random.nextInt(9);
    Shape shape = Shape.of(rows, columns);
    long[] positions = random.longs(random.nextInt(50_000), 0, shape.numel()).sorted().toArray();
    long[] values = random.longs(positions.length).toArray();
    long[] sums = new long[rows * columns];
    long[] pointers = new long[rows + 1];
    for (int i = 0; i < positions.length; i++) {
      sums[(int) positions[i]] += values[i];
      pointers[(int) positions[i] / columns + 1]++;
    }
    Arrays.parallelPrefix(pointers, Long::sum);
    InMemorySource stored = InMemorySource.ofLongs(values);
    long[] pairs =
        Arrays.stream(positions).flatMap(p -> LongStream.of(p / columns, p % columns)).toArray();
    List<SparseSource.Index> compressed =
        List.of(
            new SparseSource.Index(InMemorySource.ofLongs(pointers), 8, rows, true),
            new SparseSource.Index(
                InMemorySource.ofLongs(Arrays.stream(positions).map(p -> p % columns).toArray()),
                8,
                columns,
                false));

    for (ByteSource dense :
        List.of(
            SparseSource.fromLinearIndices(
                DType.INT64, shape, InMemorySource.ofLongs(positions), stored),
            SparseSource.fromCoordinates(DType.INT64, shape, InMemorySource.ofLongs(pairs), stored),
            SparseSource.of(DType.INT64, shape.numel(), compressed, stored))) {
      InMemorySource.assertContentEquals(dense, InMemorySource.ofLongs(sums).content, random);
    }
  }

  @Test
  void readsEntryThatSpansTwoTiles() throws IOException {
    Random random = new Random(1);
    InMemorySource values = InMemorySource.ofRandomBytes(random, 2 * 999);
    long row = TiledSource.LARGE_TILE_BYTES / 999;
    SparseSource.Index index =
        new SparseSource.Index(InMemorySource.ofLongs(row, 0), 8, row + 2, false);
    ByteSource dense = SparseSource.of(DType.UINT8, (row + 2) * 999, List.of(index), values);

    assertThat(TestCheckpoints.readBytes(dense.slice(row * 999, 2 * 999)))
        .isEqualTo(Arrays.copyOf(Arrays.copyOf(values.content, 999), 2 * 999));
  }

  @ParameterizedTest
  @ValueSource(longs = {-1, 6})
  void rejectsOutOfRangeIndex(long position) {
    ByteSource dense =
        SparseSource.fromLinearIndices(
            DType.INT64,
            Shape.of(2, 3),
            InMemorySource.ofLongs(position),
            InMemorySource.ofLongs(1));
    assertThatThrownBy(() -> TestCheckpoints.readBytes(dense)).hasMessageContaining("out of range");
  }
}
