package io.tensorckpt.aggregate;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.within;

import io.tensorckpt.codec.Encoder;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.simd.JitWarmUp;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.testing.TestCheckpoints;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Random;
import java.util.function.Supplier;
import java.util.stream.DoubleStream;
import java.util.stream.IntStream;
import net.jqwik.api.Arbitraries;
import net.jqwik.api.Arbitrary;
import net.jqwik.api.Example;
import net.jqwik.api.ForAll;
import net.jqwik.api.Property;
import net.jqwik.api.Provide;
import net.jqwik.api.Tag;
import net.jqwik.api.lifecycle.AfterTry;
import net.jqwik.api.lifecycle.BeforeTry;

/** Compares every statistic with a naive two-pass float64 reference. */
@Tag("numeric")
@SuppressWarnings("ByteBufferBackingArray") // Its buffers are whole arrays.
class AggregatorTest {
  private static final DType[] DTYPES = {
    DType.BFLOAT16, DType.BFLOAT16, DType.FLOAT16, DType.FLOAT32, DType.FLOAT64, DType.FLOAT8_E5M2
  };

  private Path directory;
  private ReadSession session;

  @BeforeTry
  void open() throws IOException {
    directory = Files.createTempDirectory("measure");
    session = new ReadSession(TestCheckpoints.ACCESS);
  }

  @AfterTry
  void close() throws IOException {
    session.close();
    Files.deleteIfExists(directory.resolve("x"));
    Files.deleteIfExists(directory.resolve("base"));
    Files.delete(directory);
  }

  @Property(seed = "1", tries = 300)
  void statsMatch(@ForAll long seed) throws IOException {
    Random random = new Random(seed);
    DType dtype = DTYPES[random.nextInt(DTYPES.length)];
    assertStatsMatch(storeValues("x", dtype, generateValues(random, random.nextInt(9000))));
  }

  @Property(seed = "6", tries = 400)
  void scalarAndVectorResultsAreBitIdentical(@ForAll long seed) throws IOException {
    Random random = new Random(seed);
    DType dtype = DTYPES[random.nextInt(DTYPES.length)];
    double[] baseValues = generateValues(random, random.nextInt(30_000));
    double gain = new double[] {1, 1, -1, 0.01}[random.nextInt(4)];
    TensorDescriptor base =
        storeValues("base", random.nextInt(4) == 0 ? DType.FLOAT32 : dtype, baseValues);
    TensorDescriptor loaded =
        storeValues(
            "x",
            dtype,
            Arrays.stream(baseValues).map(v -> v * (gain + random.nextInt(3) * 0.01)).toArray());
    Supplier<List<Object>> results =
        () ->
            List.of(
                new StatsAggregator(loaded, StatsRequest.MOMENTS).aggregateAll(session).moments(),
                new DiffAggregator(loaded, base, new Tolerance(0x1p-6, 0)).aggregateAll(session));
    List<Object> vectorResults = results.get();
    JitWarmUp.setExpectedInputBytes(0);
    try {
      assertThat(results.get()).usingRecursiveComparison().isEqualTo(vectorResults);
    } finally {
      JitWarmUp.setExpectedInputBytes(Long.MAX_VALUE);
    }
  }

  /** Statistics reach their longest batches after 262,144 elements, and a diff starts with them. */
  @Property(seed = "7", tries = 12)
  void longBatchesMatchTheReference(@ForAll long seed) throws IOException {
    Random random = new Random(seed);
    DType dtype = DTYPES[1 + random.nextInt(3)];
    double[] values =
        DoubleStream.generate(random::nextGaussian)
            .limit(300_000 + random.nextInt(40_000))
            .toArray();
    double[] baseValues = Arrays.stream(values).map(v -> v + random.nextInt(2) * 0.1).toArray();
    for (double special : new double[] {0, 7, -9, random.nextBoolean() ? Double.NaN : 0}) {
      values[values.length - 1 - random.nextInt(60_000)] = special;
    }
    TensorDescriptor loaded = storeValues("x", dtype, values);
    assertMomentsMatch(loaded);
    assertDiffMatches(loaded, storeValues("base", dtype, baseValues), 0);
  }

  /** The tensors are large enough for {@link CodeCounts}. */
  @Property(seed = "3", tries = 8)
  void statsOfLargeNarrowTensorsMatch(@ForAll("narrow") DType dtype) throws IOException {
    byte[] bytes = new byte[530_002];
    new Random(dtype.toString().hashCode()).nextBytes(bytes);
    assertStatsMatch(storeBytes("x", dtype, ByteBuffer.wrap(bytes)));
  }

  /**
   * The scales have either sign. The first are large, and most later ones are too small for a new
   * extreme.
   */
  @Property(seed = "4", tries = 60)
  void statsOfQ8BlocksMatch(@ForAll long seed) throws IOException {
    Random random = new Random(seed);
    ByteBuffer blocks = ByteBuffer.allocate(34 * 400).order(ByteOrder.LITTLE_ENDIAN);
    int spread = 256 >> Math.max(0, random.nextInt(16) - 7);
    int first = 0x2000 + random.nextInt(0x5000);
    int[] specialScales = {0, 0x7C00, 0x7E00, first + 0x400};
    while (blocks.hasRemaining()) {
      int typicalScale = blocks.position() < 340 ? first : first - 0x800 - random.nextInt(0x1800);
      int scaleBits =
          random.nextInt(200) == 0
              ? specialScales[random.nextInt(specialScales.length)]
              : typicalScale;
      blocks.putShort((short) (scaleBits | random.nextInt(2) << 15));
      for (int i = 0; i < 32; i++) {
        blocks.put((byte) (random.nextInt(spread) - spread / 2));
      }
    }
    assertMomentsMatch(storeBytes("x", DType.Q8_0, blocks));
  }

  @Provide
  Arbitrary<DType> narrow() {
    return Arbitraries.of(
        DType.BFLOAT16, DType.FLOAT16, DType.INT16, DType.FLOAT8_E5M2, DType.INT4, DType.UINT2);
  }

  /**
   * Each batch after the first is constant, or has a value at, inside or just beyond the current
   * extremes.
   */
  @Property(seed = "5", tries = 400)
  void lateExtremesAreFound(@ForAll long seed) throws IOException {
    Random random = new Random(seed);
    double[] values =
        random.doubles(6 * ValueCursor.BATCH_SIZE + random.nextInt(300), -0.5, 0.5).toArray();
    values[0] = -1 - random.nextInt(2);
    values[1] = 1 + random.nextInt(2);
    for (int offset = ValueCursor.BATCH_SIZE;
        offset < 6 * ValueCursor.BATCH_SIZE;
        offset += ValueCursor.BATCH_SIZE) {
      double late = (random.nextInt(7) - 3) * (1 + Math.scalb(1.0, -6 - 17 * random.nextInt(3)));
      if (random.nextInt(4) == 0) {
        Arrays.fill(values, offset, offset + ValueCursor.BATCH_SIZE, late / 4);
      } else {
        values[offset + random.nextInt(ValueCursor.BATCH_SIZE)] = late;
        for (int zeros = random.nextInt(3) * 20; zeros > 0; zeros--) {
          values[offset + random.nextInt(ValueCursor.BATCH_SIZE)] =
              random.nextBoolean() ? 0.0 : -0.0;
        }
      }
    }
    double scale = random.nextInt(4) == 0 ? 0x1p-80 : 1;
    Arrays.setAll(values, i -> values[i] * scale);
    assertMomentsMatch(storeValues("x", DTYPES[random.nextInt(DTYPES.length)], values));
  }

  /** The worst case for a float32 sum: each term after the first is rounded away. */
  @Example
  void outlierDoesNotCauseLossOfPrecision() throws IOException {
    double[] values = new double[4096];
    Arrays.setAll(values, i -> i == 0 ? 4096 : i % 4 < 2 ? 1 : -1);
    for (DType dtype : List.of(DType.BFLOAT16, DType.FLOAT16, DType.FLOAT32)) {
      TensorDescriptor tensor = storeValues("x", dtype, values);
      double norm = computeNorm(Arrays.stream(values));
      try (ReadSession newSession = new ReadSession(TestCheckpoints.ACCESS)) {
        Moments actual =
            new StatsAggregator(tensor, StatsRequest.MOMENTS).aggregateAll(newSession).moments();
        assertClose(actual.l2Norm(), norm, norm);
        Tolerance exact = new Tolerance(0, 0);
        assertClose(
            new DiffAggregator(tensor, tensor, exact).aggregateAll(newSession).l2Norm(),
            norm,
            norm);
      }
    }
  }

  private void assertMomentsMatch(TensorDescriptor tensor) {
    assertMomentsMatch(
        new StatsAggregator(tensor, StatsRequest.MOMENTS).aggregateAll(session),
        readValues(tensor));
  }

  private static void assertMomentsMatch(StatsAggregator.State state, double[] values) {
    Moments actual = state.moments();
    assertThat(actual.nanCount()).isEqualTo(Arrays.stream(values).filter(Double::isNaN).count());
    assertThat(actual.infCount())
        .isEqualTo(Arrays.stream(values).filter(Double::isInfinite).count());
    assertThat(actual.zeroCount()).isEqualTo(Arrays.stream(values).filter(x -> x == 0).count());
    double[] finite = Arrays.stream(values).filter(Double::isFinite).toArray();
    int n = finite.length;
    if (n > 0) {
      double low = Arrays.stream(finite).min().orElseThrow();
      double high = Arrays.stream(finite).max().orElseThrow();
      double mean = low == high ? low : Arrays.stream(finite).sum() / n;
      double norm = computeNorm(Arrays.stream(finite));
      assertClose(actual.min(), low, 0);
      assertClose(actual.max(), high, 0);
      assertClose(actual.l2Norm(), norm, norm);
      assertClose(actual.mean(), mean, norm / Math.sqrt(n));
      double std = computeNorm(Arrays.stream(finite).map(x -> x - mean)) / Math.sqrt(n);
      assertClose(actual.std(), std, std);
    }
  }

  private void assertStatsMatch(TensorDescriptor tensor) {
    DType dtype = tensor.dtype();
    double[] values = readValues(tensor);
    double[] sorted = Arrays.stream(values).filter(Double::isFinite).sorted().toArray();
    StatsAggregator aggregator =
        new StatsAggregator(
            tensor, new StatsRequest(false, new double[] {0, 0.5, 1}, 2, null, 0, false));
    StatsAggregator.State state = aggregator.aggregateAll(session);
    assertMomentsMatch(state, values);
    int n = sorted.length;
    if (n == 0) {
      assertThat(aggregator.computeQuantiles(state)).isNull();
      return;
    }
    double low = sorted[0];
    double high = sorted[n - 1];
    double below = sorted[(n - 1) / 2];
    double above = sorted[n / 2];
    double slack = (dtype.isNarrow() ? 1e-15 : 0x1p-12) * Math.max(-below, above);
    assertThat(aggregator.computeQuantiles(state)[1]).isCloseTo((below + above) / 2, within(slack));
    double pad = low == high ? 0.5 : 0;
    double middle = ((high + pad) - (low - pad)) / 2 + (low - pad);
    long upper = Arrays.stream(sorted).filter(x -> x >= middle).count();
    assertThat(aggregator.computeHistogram(state, session)).containsExactly(n - upper, upper);
  }

  @Property(seed = "2", tries = 300)
  void diffsMatch(@ForAll long seed) throws IOException {
    Random random = new Random(seed);
    DType dtype = DTYPES[random.nextInt(DTYPES.length)];
    double[] baseValues = generateValues(random, random.nextInt(9000));
    double gain = new double[] {1, 1, 1, -1, 0.51, 0.01}[random.nextInt(6)];
    double[] tuned =
        random.nextInt(4) == 0
            ? generateValues(random, baseValues.length)
            : Arrays.stream(baseValues).map(v -> v * (gain + random.nextInt(3) * 0.01)).toArray();
    TensorDescriptor base =
        storeValues("base", random.nextInt(4) == 0 ? DType.FLOAT32 : dtype, baseValues);
    TensorDescriptor loaded = storeValues("x", dtype, tuned);
    assertDiffMatches(loaded, base, random.nextBoolean() ? 0 : 0x1p-6);
  }

  private void assertDiffMatches(TensorDescriptor loaded, TensorDescriptor base, double rtol) {
    Comparison actual =
        new DiffAggregator(loaded, base, new Tolerance(rtol, 0)).aggregateAll(session);

    double[] x = readValues(loaded);
    double[] b = readValues(base);
    int[] finite = IntStream.range(0, x.length).filter(i -> Double.isFinite(x[i] + b[i])).toArray();
    long nonFiniteChangeCount =
        IntStream.range(0, x.length)
            .filter(i -> !Double.isFinite(x[i] + b[i]) && Double.compare(x[i], b[i]) != 0)
            .count();
    double[] d = Arrays.stream(finite).mapToDouble(i -> Math.abs(x[i] - b[i])).toArray();
    assertThat(actual.changedCount())
        .isEqualTo(nonFiniteChangeCount + Arrays.stream(d).filter(v -> v > 0).count());
    assertThat(actual.exceedingCount() - nonFiniteChangeCount)
        .isEqualTo(
            Arrays.stream(finite)
                .filter(i -> Math.abs(x[i] - b[i]) > rtol * Math.abs(b[i]))
                .count());
    assertThat(actual.nonfiniteCount())
        .isEqualTo(Arrays.stream(x).filter(v -> !Double.isFinite(v)).count());
    if (nonFiniteChangeCount > 0) {
      assertThat(actual.l2Diff()).isInfinite();
    } else {
      assertClose(actual.l2Diff(), computeNorm(Arrays.stream(d)), actual.l2Diff());
      assertClose(actual.maxAbsDiff(), Arrays.stream(d).max().orElse(0), actual.maxAbsDiff());
    }
    double norm = computeNorm(Arrays.stream(finite).mapToDouble(i -> x[i]));
    double baseNorm = computeNorm(Arrays.stream(finite).mapToDouble(i -> b[i]));
    assertClose(actual.l2Norm(), norm, norm);
    assertClose(actual.baseL2Norm(), baseNorm, baseNorm);
    if (norm > 0 && baseNorm > 0) {
      assertClose(
          actual.cosine(),
          Arrays.stream(finite).mapToDouble(i -> x[i] * b[i]).sum() / norm / baseNorm,
          1);
    } else {
      assertThat(actual.cosine()).isNull();
    }
  }

  @Example
  void handlesSquaresThatOverflowOrUnderflow() throws IOException {
    for (double scale : new double[] {1e300, 1e-300}) {
      TensorDescriptor tensor =
          storeValues("x", DType.FLOAT64, new double[] {3 * scale, -4 * scale});
      TensorDescriptor base =
          storeValues("base", DType.FLOAT64, new double[] {-3 * scale, 4 * scale});
      try (ReadSession newSession = new ReadSession(TestCheckpoints.ACCESS)) {
        Moments actual =
            new StatsAggregator(tensor, StatsRequest.MOMENTS).aggregateAll(newSession).moments();
        assertClose(actual.l2Norm(), 5 * scale, scale);
        assertClose(actual.std(), 3.5 * scale, scale);
        Comparison diff =
            new DiffAggregator(tensor, base, new Tolerance(0, 0)).aggregateAll(newSession);
        assertClose(diff.l2Diff(), 10 * scale, scale);
        assertClose(diff.cosine(), -1, 1);
      }
    }
  }

  @Example
  void comparesLongIntegersExactly() throws IOException {
    TensorDescriptor x = storeLongs("x", DType.INT64, Long.MAX_VALUE, 1L << 60, 7);
    TensorDescriptor base = storeLongs("base", DType.UINT64, Long.MIN_VALUE, (1L << 60) + 3, 7);
    Comparison actual = new DiffAggregator(x, base, new Tolerance(0, 0)).aggregateAll(session);
    assertThat(actual.changedCount()).isEqualTo(2);
    assertClose(actual.l2Diff(), Math.sqrt(10), 1);
  }

  /**
   * Returns normal, huge, tiny, low-variance, constant or pruned values, sometimes with a NaN or an
   * Inf.
   */
  private static double[] generateValues(Random random, int count) {
    int kind = random.nextInt(7);
    double[] values = new double[count];
    for (int i = 0; i < count; i++) {
      double noise = random.nextGaussian();
      values[i] =
          switch (kind) {
            case 0 -> noise * 4e37;
            case 1 -> noise * 1e-39;
            case 2 -> 1 + noise * 1e-4;
            case 3 -> -0.1;
            case 4 -> Math.max(0, noise);
            default -> noise * 0.02;
          };
    }
    if (count > 0 && random.nextInt(4) == 0) {
      values[random.nextInt(count)] = random.nextBoolean() ? Double.NaN : Double.NEGATIVE_INFINITY;
    }
    return values;
  }

  private TensorDescriptor storeValues(String name, DType dtype, double[] values)
      throws IOException {
    ByteBuffer bytes = ByteBuffer.allocate((int) dtype.byteCount(values.length));
    new Encoder(dtype).encode(values, 0, values.length, bytes);
    return storeBytes(name, dtype, bytes);
  }

  private TensorDescriptor storeLongs(String name, DType dtype, long... values) throws IOException {
    ByteBuffer bytes = ByteBuffer.allocate(8 * values.length).order(ByteOrder.LITTLE_ENDIAN);
    bytes.asLongBuffer().put(values);
    return storeBytes(name, dtype, bytes);
  }

  private TensorDescriptor storeBytes(String name, DType dtype, ByteBuffer bytes)
      throws IOException {
    ByteSource data = TestCheckpoints.writeSource(directory.resolve(name), bytes.array());
    StoredFile file =
        TestCheckpoints.ACCESS.findFile("file:" + directory.resolve(name)).orElseThrow();
    long numel = data.length() / dtype.unitBytes() * dtype.unitElements();
    return new TensorDescriptor(name, dtype, Shape.of(numel), data, file);
  }

  private static double[] readValues(TensorDescriptor tensor) {
    return TestCheckpoints.decodeValues(TestCheckpoints.loadTensor(tensor));
  }

  private static double computeNorm(DoubleStream values) {
    return Math.sqrt(values.map(x -> x * x).sum());
  }

  private static void assertClose(double actual, double expected, double scale) {
    assertThat(actual).isCloseTo(expected, within(1e-6 * scale));
  }
}
