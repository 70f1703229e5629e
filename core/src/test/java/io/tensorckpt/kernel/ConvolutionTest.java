package io.tensorckpt.kernel;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorckpt.kernel.ConvAttributes.AutoPad;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.tensor.Tensor;
import io.tensorckpt.testing.TestCheckpoints;
import java.util.Arrays;
import java.util.Map;
import java.util.Random;
import java.util.stream.LongStream;
import net.jqwik.api.Example;
import net.jqwik.api.ForAll;
import net.jqwik.api.Property;
import net.jqwik.api.Tag;

@Tag("numeric")
@SuppressWarnings("EnumOrdinal")
class ConvolutionTest {
  private static final long[] DEFAULT = {};

  @Property(tries = 400, seed = "1")
  void matchesNaiveReference(@ForAll long seed) {
    Random random = new Random(seed);
    int rank = 1 + random.nextInt(4);
    long[] kernel = random.longs(rank, 1, rank > 2 ? 3 : 5).toArray();
    long[] dilations = random.longs(rank, 1, 3).toArray();
    AutoPad auto = AutoPad.values()[Math.max(0, random.nextInt(6) - 2)];
    long[] pads = random.longs(2L * rank, 0, auto == AutoPad.NOTSET ? 3 : 1).toArray();
    long[] input = new long[rank];
    Arrays.setAll(
        input,
        i ->
            Math.max(1, (kernel[i] - 1) * dilations[i] + 1 - pads[i] - pads[rank + i])
                + random.nextInt(rank > 2 ? 3 : 12));
    long[] strides = random.longs(rank, -1, 4).map(stride -> Math.max(1, stride)).toArray();
    ConvAttributes attributes =
        new ConvAttributes(
            kernel, strides, dilations, pads, auto, 1 + random.nextInt(3), random.nextBoolean());
    assertMatchesReference(
        random, random.nextInt(3), random.nextInt(5), 1 + random.nextInt(9), input, attributes);
  }

  @Example
  void matchesReferenceForLongRowsAndLargeKernels() {
    Random random = new Random(2);
    assertMatchesReference(random, 2, 1, 1, new long[] {130, 131}, createSamePadding(3, 3));
    assertMatchesReference(random, 3, 31, 7, new long[] {19, 19}, createSamePadding(3, 3));
    assertMatchesReference(random, 1, 2, 5, new long[] {700}, createSamePadding(301));
    assertMatchesReference(random, 2, 1, 9, new long[] {70, 71}, createSamePadding(3, 3));
  }

  @Property(tries = 16, seed = "3")
  void matchesReferenceForDepthwiseFiltersAcrossChunks(@ForAll long seed) {
    Random random = new Random(seed);
    int rank = 1 + random.nextInt(3);
    long side = new long[] {5000, 50, 12}[rank - 1];
    ConvAttributes attributes =
        new ConvAttributes(
            random.longs(rank, 2, 5).toArray(),
            random.longs(rank, 1, 3).toArray(),
            random.longs(rank, 1, 3).toArray(),
            random.longs(2L * rank, 0, 3).toArray(),
            AutoPad.NOTSET,
            2,
            random.nextBoolean());
    long[] input = random.longs(rank, side, 2 * side).toArray();
    assertMatchesReference(
        random, 2, 1 + random.nextInt(2), 1 + random.nextInt(2), input, attributes);
  }

  @Example
  void errorsNameCauseAndBothShapes() {
    assertRejected("channel", 2, 2, Map.of());
    assertRejected("group", 5, 2, Map.of("group", "2"));
    assertRejected("kernel", 2, 4, Map.of("dilations", "3,1"));
    assertRejected("kernel_shape", 2, 4, Map.of("kernel_shape", "[2, 2]"));
    assertRejected("strides", 2, 4, Map.of("strides", "1,1,1"));
    assertRejected("too large", 2, 4, Map.of("pads", "0,0,100000,100000"));
    assertRejected(
        "too large", 2, 4, Map.of("pads", "2147483647,2147483647,2147483647,2147483647"));
    assertRejected("bias", 3, 4, Map.of());
  }

  @Example
  void rejectsInvalidAttributesByName() {
    Map.of(
            "stride",
            "2",
            "strides",
            "0,1",
            "pads",
            "-1,0",
            "dilations",
            "a",
            "group",
            "1,2",
            "auto_pad",
            "SAME",
            "layout",
            "nhwc")
        .forEach((name, value) ->
            assertThatThrownBy(() -> ConvAttributes.parse(Map.of(name, value)))
                .hasMessageContaining(name));
    assertThatThrownBy(() -> ConvAttributes.parse(Map.of("pads", "1,1", "auto_pad", "VALID")))
        .hasMessageContainingAll("pads", "auto_pad");
  }

  private static void assertRejected(
      String expectedText, long filters, long channels, Map<String, String> attributes) {
    Random random = new Random(3);
    Tensor x = TestTensors.generate(random, 1, 4, 5, 5);
    Tensor w = TestTensors.generate(random, filters, channels, 3, 3);
    Tensor bias = TestTensors.generate(random, 2);
    assertThatThrownBy(() -> Kernels.conv(x, w, bias, ConvAttributes.parse(attributes)))
        .hasMessageContainingAll(expectedText, x.shape().toString(), w.shape().toString());
  }

  private static ConvAttributes createSamePadding(long... kernel) {
    long[] ones = Arrays.stream(kernel).map(size -> 1).toArray();
    return new ConvAttributes(kernel, ones, ones, DEFAULT, AutoPad.SAME_UPPER, 1, false);
  }

  private static long[] buildDims(boolean channelsLast, long images, long channels, long[] space) {
    return LongStream.concat(
            LongStream.concat(
                channelsLast ? LongStream.of(images) : LongStream.of(images, channels),
                Arrays.stream(space)),
            channelsLast ? LongStream.of(channels) : LongStream.empty())
        .toArray();
  }

  /** {@code channels} and {@code filters} are counts per group. */
  private static void assertMatchesReference(
      Random random,
      int images,
      int channels,
      int filters,
      long[] input,
      ConvAttributes attributes) {
    int groups = (int) attributes.group();
    boolean channelsLast = attributes.channelsLast();
    Tensor x =
        TestTensors.generate(
            random, buildDims(channelsLast, images, (long) groups * channels, input));
    Tensor w =
        TestTensors.generate(
            random, buildDims(false, (long) groups * filters, channels, attributes.kernelShape()));
    Tensor bias =
        random.nextBoolean() ? TestTensors.generate(random, (long) groups * filters) : null;
    long[] output = new long[input.length];
    double[] patches =
        computeReferencePatches(x, images, groups * channels, input, attributes, output);
    int positions = (int) Shape.of(output).numel();
    int depth = channels * (int) Shape.of(attributes.kernelShape()).numel();

    Tensor matrix = Kernels.im2col(x, attributes);
    assertThat(matrix.dtype()).isEqualTo(x.dtype() == DType.Q8_0 ? DType.FLOAT32 : x.dtype());
    TestTensors.assertTensorEquals(
        matrix, new long[] {images, (long) groups * depth, positions}, patches);

    long[] dims = buildDims(channelsLast, images, (long) groups * filters, output);
    double[] weights = TestCheckpoints.decodeValues(w);
    double[] biases =
        bias == null ? new double[groups * filters] : TestCheckpoints.decodeValues(bias);
    double[] expected = new double[(int) Shape.of(dims).numel()];
    for (int n = 0; n < images; n++) {
      for (int m = 0; m < groups * filters; m++) {
        for (int p = 0; p < positions; p++) {
          double sum = biases[m];
          for (int k = 0; k < depth; k++) {
            sum +=
                weights[m * depth + k]
                    * patches[((n * groups + m / filters) * depth + k) * positions + p];
          }
          expected[
                  TestTensors.ravelIndex(
                      buildDims(channelsLast, n, m, TestTensors.unravelIndex(p, output)), dims)] =
              sum;
        }
      }
    }
    TestTensors.assertTensorEquals(Kernels.conv(x, w, bias, attributes), dims, expected);
  }

  private static double[] computeReferencePatches(
      Tensor x, int images, int channels, long[] input, ConvAttributes attributes, long[] output) {
    int rank = input.length;
    long[] padBefore = new long[rank];
    for (int i = 0; i < rank; i++) {
      long extent = (attributes.kernelShape()[i] - 1) * attributes.dilations()[i] + 1;
      long stride = attributes.strides()[i];
      if (attributes.autoPad().name().startsWith("SAME")) {
        output[i] = (input[i] + stride - 1) / stride;
        long total = Math.max(0, (output[i] - 1) * stride + extent - input[i]);
        padBefore[i] = attributes.autoPad() == AutoPad.SAME_UPPER ? total / 2 : total - total / 2;
      } else {
        padBefore[i] = attributes.pads()[i];
        output[i] = (input[i] + padBefore[i] + attributes.pads()[rank + i] - extent) / stride + 1;
      }
    }
    long[] dims = {
      images, channels, Shape.of(attributes.kernelShape()).numel(), Shape.of(output).numel()
    };
    double[] values = TestCheckpoints.decodeValues(x);
    double[] patches = new double[(int) Shape.of(dims).numel()];
    for (int flat = 0; flat < patches.length; flat++) {
      long[] index = TestTensors.unravelIndex(flat, dims);
      long[] tap = TestTensors.unravelIndex(index[2], attributes.kernelShape());
      long[] inputIndex = TestTensors.unravelIndex(index[3], output);
      boolean inside = true;
      for (int i = 0; i < rank; i++) {
        inputIndex[i] =
            inputIndex[i] * attributes.strides()[i]
                + tap[i] * attributes.dilations()[i]
                - padBefore[i];
        inside &= inputIndex[i] >= 0 && inputIndex[i] < input[i];
      }
      long[] source = buildDims(attributes.channelsLast(), index[0], index[1], inputIndex);
      patches[flat] = inside ? values[TestTensors.ravelIndex(source, x.shape().dims())] : 0;
    }
    return patches;
  }
}
