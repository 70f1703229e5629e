package io.tensorckpt.source.strided;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorckpt.io.ReadSession;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.InMemorySource;
import io.tensorckpt.source.converted.ByteSwap;
import io.tensorckpt.source.stream.DecodedSource;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.tensor.Tensor;
import io.tensorckpt.testing.TestCheckpoints;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Random;
import java.util.stream.IntStream;
import net.jqwik.api.ForAll;
import net.jqwik.api.Property;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

class StridedSourceTest {
  private static final int[] WIDTHS = {1, 2, 3, 4, 8, 16, 34};

  static byte[] gatherNaively(byte[] storage, int width, long offset, Shape shape, long[] strides) {
    byte[] result = new byte[(int) shape.numel() * width];
    for (int element = 0; element < shape.numel(); element++) {
      long cursor = offset;
      long rest = element;
      for (int axis = shape.rank() - 1; axis >= 0; axis--) {
        cursor += rest % shape.dim(axis) * strides[axis];
        rest /= shape.dim(axis);
      }
      System.arraycopy(storage, (int) cursor * width, result, element * width, width);
    }
    return result;
  }

  @Property(tries = 400, seed = "3")
  void matchesNaiveIndexing(@ForAll long seed) throws IOException {
    Random random = new Random(seed);
    int rank = random.nextInt(6);
    int longest = (int) Math.pow(random.nextInt(4) == 0 ? 400_000 : 500, 1.0 / Math.max(1, rank));
    Shape shape = Shape.of(random.longs(rank, 1, longest + 2).toArray());
    List<Integer> order = new ArrayList<>(IntStream.range(0, rank).boxed().toList());
    Collections.shuffle(order, random);
    long[] strides = new long[rank];
    long span = 1;
    for (int axis : order) {
      strides[axis] =
          switch (random.nextInt(8)) {
            case 0 -> 0;
            case 1 -> random.nextLong(span + 1);
            case 2 -> span + random.nextLong(1 + 200_000 / shape.numel());
            default -> span;
          };
      span += (shape.dim(axis) - 1) * strides[axis];
    }
    int width = WIDTHS[random.nextInt(WIDTHS.length)];
    int offset = random.nextInt(5);
    InMemorySource storage =
        InMemorySource.ofRandomBytes(random, (offset + span + random.nextInt(2)) * width);
    byte[] expected = gatherNaively(storage.content, width, offset, shape, strides);

    ByteSource view = StridedSource.of(storage, width, offset, shape, strides);

    InMemorySource.assertContentEquals(view, expected, random);
    long step = width * (rank == 0 ? 1 : shape.stride(random.nextInt(rank)));
    long chunkBytes = step * (1 + view.length() / step / (1 + random.nextInt(9)));
    assertThat(Arrays.mismatch(readAll(view.split(0, view.length(), chunkBytes)), expected))
        .isEqualTo(-1);
    byte[] copied = new byte[expected.length];
    byte[] array = Arrays.copyOfRange(storage.content, offset * width, storage.content.length);
    StridedSource.copy(Tensor.ofBytes(array).openWindow(), width, shape, strides, copied);
    assertThat(Arrays.mismatch(copied, expected)).isEqualTo(-1);
    assertThat(sumOfHashes(TestCheckpoints.readBytes(view.toUnordered()), width))
        .isEqualTo(sumOfHashes(expected, width));
  }

  private static long sumOfHashes(byte[] elements, int width) {
    return IntStream.range(0, elements.length / width)
        .mapToLong(i -> ByteBuffer.wrap(elements, i * width, width).hashCode())
        .map(hash -> hash * hash)
        .sum();
  }

  @Test
  void multiTileTransposeDecodesSourceOnce() throws IOException {
    int width = 64;
    Shape shape = Shape.of(700, TiledSource.LARGE_TILE_BYTES / width / 600);
    long[] strides = {1, shape.dim(0)};
    Random random = new Random(1);
    InMemorySource stored = InMemorySource.ofRandomBytes(random, shape.numel() * width);
    ByteSource stream = new DecodedSource(stored, in -> in, stored.length());

    ByteSource view = StridedSource.of(stream, width, 0, shape, strides);

    byte[] read = readAll(view.split(0, view.length(), view.length() / 7));

    assertThat(Arrays.mismatch(read, gatherNaively(stored.content, width, 0, shape, strides)))
        .isEqualTo(-1);
    assertThat(stored.bytesRead).isEqualTo(stored.length());
  }

  /** Several stages and several pages, and a remainder of each. */
  @ParameterizedTest
  @CsvSource({"1, 2503, 1301", "2, 1301, 1259", "4, 70, 12001", "4, 30011, 27", "8, 701, 613"})
  void splitsLargeTransposeIntoRows(int width, int rows, int columns) throws IOException {
    Shape shape = Shape.of(rows, columns);
    long[] strides = {1, rows};
    InMemorySource storage = InMemorySource.ofRandomBytes(new Random(rows), shape.numel() * width);
    byte[] expected = gatherNaively(storage.content, width, 0, shape, strides);
    ByteSource view = StridedSource.of(storage, width, 0, shape, strides);
    long row = (long) columns * width;

    List<ByteSource> chunks = view.split(0, view.length(), ((1 << 20) / row + 1) * row);

    assertThat(chunks).hasSizeGreaterThan(2);
    assertThat(Arrays.mismatch(readAll(chunks), expected)).isEqualTo(-1);
    assertThat(Arrays.mismatch(TestCheckpoints.readBytes(view), expected)).isEqualTo(-1);
  }

  /** Stored rows of 1 to 9 KB, about the length of a gap that is read through. */
  @Property(tries = 40, seed = "4")
  void transposeReadsStorageLessThanTwice(@ForAll long seed) throws IOException {
    Random random = new Random(seed);
    int width = 1 << random.nextInt(4);
    int rows = (512 * (2 + random.nextInt(16)) + random.nextInt(2) * random.nextInt(99)) / width;
    Shape shape = Shape.of(rows, 600);
    InMemorySource storage = InMemorySource.ofRandomBytes(random, shape.numel() * width);
    long[] strides = {1, rows};

    byte[] read = readAll(List.of(StridedSource.of(storage, width, 0, shape, strides)));

    assertThat(Arrays.mismatch(read, gatherNaively(storage.content, width, 0, shape, strides)))
        .isEqualTo(-1);
    assertThat(storage.bytesRead).isLessThan(2 * storage.length());
  }

  @Test
  void groupedChunksShareSourceAndAreRereadable() throws IOException {
    InMemorySource storage = InMemorySource.ofRandomBytes(new Random(2), 4 << 20);
    ByteSource view = StridedSource.of(storage, 4, 0, Shape.of(512, 2048), new long[] {1, 512});
    List<ByteSource> chunks = view.split(0, view.length(), 1 << 20);
    assertThat(chunks.get(0).findSequentialSource())
        .isNotNull()
        .isEqualTo(chunks.get(3).findSequentialSource());
    readAll(chunks);
    assertThat(storage.bytesRead).isEqualTo(storage.length());
    try (ReadSession session = new ReadSession(TestCheckpoints.ACCESS)) {
      byte[] first = chunks.get(2).toArray(session, 0, 1 << 20);
      assertThat(chunks.get(2).toArray(session, 0, 1 << 20)).isEqualTo(first).isNotSameAs(first);
    }
  }

  private static byte[] readAll(List<ByteSource> chunks) throws IOException {
    ByteArrayOutputStream all = new ByteArrayOutputStream();
    try (ReadSession session = new ReadSession(TestCheckpoints.ACCESS)) {
      for (ByteSource chunk : chunks) {
        all.write(chunk.toArray(session, 0, (int) chunk.length()));
      }
    }
    return all.toByteArray();
  }

  @Test
  void unorderedPermutationIsUnderlyingStorage() {
    InMemorySource storage = InMemorySource.ofRandomBytes(new Random(2), 240);
    assertThat(
            StridedSource.of(storage, 4, 0, Shape.of(5, 3, 4), new long[] {1, 20, 5}).toUnordered())
        .isSameAs(storage);
  }

  @Test
  void readsColumnWithoutOtherElements() {
    InMemorySource storage = InMemorySource.ofRandomBytes(new Random(2), 1 << 20);
    TestCheckpoints.readBytes(StridedSource.of(storage, 4, 9, Shape.of(32), new long[] {8192}));
    assertThat(storage.bytesRead).isEqualTo(128);
  }

  @ParameterizedTest
  @CsvSource({"1, 3", "-1, 1", "0, -1", "0, 9223372036854775807", "9223372036854775807, 0"})
  void rejectsOutOfBoundsView(long offset, long stride) {
    assertThatThrownBy(() ->
            StridedSource.of(
                new InMemorySource(new byte[40]), 4, offset, Shape.of(4), new long[] {stride}))
        .hasMessageContaining("outside its storage");
  }

  @ParameterizedTest
  @ValueSource(ints = {2, 4, 8})
  void byteSwapReversesEachValue(int width) throws IOException {
    Random random = new Random(width);
    InMemorySource big = InMemorySource.ofRandomBytes(random, 800);
    byte[] little = new byte[800];
    for (int i = 0; i < little.length; i++) {
      little[i] = big.content[i ^ (width - 1)];
    }
    InMemorySource.assertContentEquals(ByteSwap.of(big, width), little, random);
  }
}
