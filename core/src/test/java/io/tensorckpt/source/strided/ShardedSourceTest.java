package io.tensorckpt.source.strided;

import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorckpt.source.InMemorySource;
import io.tensorckpt.tensor.Shape;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Random;
import java.util.stream.IntStream;
import net.jqwik.api.ForAll;
import net.jqwik.api.Property;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class ShardedSourceTest {
  @Property(tries = 100, seed = "5")
  void reassemblesRandomShards(@ForAll long seed) throws IOException {
    Random random = new Random(seed);
    Shape shape = Shape.of(random.longs(1 + random.nextInt(3), 1, 30).toArray());
    InMemorySource whole = InMemorySource.ofRandomBytes(random, shape.numel() * 2);
    List<ShardedSource.Box> boxes = new ArrayList<>();
    splitRandomly(whole, shape, new long[shape.rank()], shape.dims(), random, boxes);
    Collections.shuffle(boxes, random);

    InMemorySource.assertContentEquals(ShardedSource.of(shape, 2, boxes), whole.content, random);
  }

  private static void splitRandomly(
      InMemorySource whole,
      Shape shape,
      long[] origin,
      long[] size,
      Random random,
      List<ShardedSource.Box> boxes) {
    if (random.nextInt(5) < 2 || boxes.size() > 20 || Shape.of(size).numel() == 0) {
      long offset =
          IntStream.range(0, size.length).mapToLong(a -> origin[a] * shape.stride(a)).sum();
      byte[] part =
          StridedSourceTest.gatherNaively(
              whole.content, 2, offset, Shape.of(size), shape.strides());
      boxes.add(new ShardedSource.Box(Shape.of(origin), Shape.of(size), new InMemorySource(part)));
      return;
    }
    int axis = random.nextInt(size.length);
    long[] first = size.clone();
    long[] second = size.clone();
    long[] middle = origin.clone();
    first[axis] = random.nextLong(size[axis]);
    second[axis] -= first[axis];
    middle[axis] += first[axis];
    splitRandomly(whole, shape, origin, first, random, boxes);
    splitRandomly(whole, shape, middle, second, random, boxes);
  }

  @ParameterizedTest
  @CsvSource({"1, 2", "2, 1", "3, 2"})
  void rejectsGapsOverlapsAndOutOfBoundsShards(long secondStart, long secondWidth) {
    InMemorySource data = new InMemorySource(new byte[4]);
    List<ShardedSource.Box> boxes =
        List.of(
            new ShardedSource.Box(Shape.of(0, 0), Shape.of(2, 2), data),
            new ShardedSource.Box(Shape.of(0, secondStart), Shape.of(2, secondWidth), data));
    assertThatThrownBy(() -> ShardedSource.of(Shape.of(2, 4), 1, boxes))
        .hasMessageContaining("exactly once");
  }
}
