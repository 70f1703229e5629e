package io.tensorckpt.write;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.tensor.Tensor;
import io.tensorckpt.testing.ExpectedValues;
import io.tensorckpt.testing.TestCheckpoints;
import io.tensorckpt.write.WriteOptions.Format;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.stream.Stream;
import net.jqwik.api.ForAll;
import net.jqwik.api.Property;
import net.jqwik.api.constraints.IntRange;

class RoundTripTest {
  private static final String SHARED =
      "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64"
          + " complex64 float8_e4m3fn float8_e5m2 ";
  private static final Map<Format, String> DTYPES =
      Map.of(
          Format.SAFETENSORS,
          SHARED + "float8_e4m3fnuz float8_e5m2fnuz float8_e8m0fnu float4_e2m1fn",
          Format.PADDLE,
          SHARED + "complex128");
  private static final Map<Format, List<String>> NAME_ENDS =
      Map.of(
          Format.SAFETENSORS,
          List.of("", ".weight", "\"\\\n", "/../x", "\u00e9\ud83d\ude00", " "),
          Format.PADDLE,
          List.of("", ".w_0", "/a/b", "@GRAD", " %20*", ".pdiparams", ".safetensors"));

  @Property(tries = 120, seed = "8")
  void writtenTensorsRoundTripExactly(
      @ForAll Format format,
      @ForAll @IntRange(min = 1, max = 4000) int shardBytes,
      @ForAll long seed)
      throws IOException {
    Random random = new Random(seed);
    Map<String, Tensor> tensors = new LinkedHashMap<>();
    List<RowStager.Row> rows = new ArrayList<>();
    for (int i = random.nextInt(8); i >= 0; i--) {
      List<String> ends = NAME_ENDS.getOrDefault(format, List.of());
      String name = "t" + i + ends.get(random.nextInt(ends.size()));
      Tensor tensor = createRandomTensor(format, random);
      tensors.put(name, tensor);
      splitIntoRows(name, tensor, random, rows);
    }
    Collections.shuffle(rows, random);
    int split = random.nextInt(rows.size() + 1);
    Path directory = Files.createTempDirectory("round-trip");
    try {
      new WriteRunner(new WriteOptions(directory.toString(), format, shardBytes, null, null, false))
          .writePartitions(List.of(rows.subList(0, split), rows.subList(split, rows.size())));
      assertThat(TestCheckpoints.discover(directory).checkpoints()).hasSize(1);
      assertThat(TestCheckpoints.discover(directory).skippedFiles()).isEmpty();
      ExpectedValues.assertLoads(directory, ExpectedValues.formatLines(tensors));
      if (format == Format.SAFETENSORS) {
        assertShardsFit(directory, shardBytes);
      }
    } finally {
      new LocalOutputFileSystem().delete("file:" + directory);
    }
  }

  private static void assertShardsFit(Path directory, int shardBytes) throws IOException {
    try (Stream<Path> files = Files.list(directory)) {
      for (Path shard : files.filter(it -> it.toString().endsWith(".safetensors")).toList()) {
        var tensors = TestCheckpoints.discover(shard).checkpoints().get(0).tensors();
        assertThat(tensors.size() == 1 || Files.size(shard) <= shardBytes).isTrue();
        for (var tensor : tensors) {
          int width = tensor.dtype().unitBytes();
          tensor
              .data()
              .collectFileRanges(0, 0, range -> assertThat(range.offset() % width).isZero());
        }
      }
    }
  }

  private static Tensor createRandomTensor(Format format, Random random) {
    String[] labels = DTYPES.getOrDefault(format, "").split(" ", -1);
    DType dtype = DType.parse(labels[random.nextInt(labels.length)]);
    long[] dims = random.longs(random.nextInt(4), 0, 7).toArray();
    boolean isLarge = random.nextInt(40) == 0;
    if (isLarge || dtype.unitElements() > 1) {
      dims = new long[] {isLarge ? 70_001 : 3, 4};
    }
    byte[] data = new byte[(int) dtype.byteCount(Shape.of(dims).numel())];
    random.nextBytes(data);
    return new Tensor(dtype, Shape.of(dims), data);
  }

  private static void splitIntoRows(
      String name, Tensor tensor, Random random, List<RowStager.Row> rows) {
    DType dtype = tensor.dtype();
    int units = tensor.data().length / dtype.unitBytes();
    int at = 0;
    do {
      int end = Math.min(units, at + 1 + random.nextInt(units + 1));
      long offset = (long) at * dtype.unitElements();
      long count = (long) (end - at) * dtype.unitElements();
      rows.add(
          new RowStager.Row(
              new TensorChunk.Span(name, dtype, tensor.shape(), offset, count),
              Arrays.copyOfRange(tensor.data(), at * dtype.unitBytes(), end * dtype.unitBytes())));
      at = end;
    } while (at < units);
  }
}
