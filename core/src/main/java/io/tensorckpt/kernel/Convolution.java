package io.tensorckpt.kernel;

import io.tensorckpt.codec.Decoder;
import io.tensorckpt.simd.Arithmetic;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Operand;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.tensor.Tensor;
import java.util.Arrays;
import java.util.stream.IntStream;
import java.util.stream.LongStream;
import org.jspecify.annotations.Nullable;

/** Convolves by multiplying each group's filters with the patch matrix of the whole batch. */
final class Convolution {
  private final ConvGeometry geometry;
  private final Operand w;
  private final long groups;
  private final long filters;
  private final long positions;
  private final double[] biases;
  private final ResultBuffer output;

  private Convolution(Tensor x, Operand w, @Nullable Tensor bias, ConvAttributes attributes) {
    geometry =
        ConvGeometry.of(x.shape(), getKernelDims(x.shape(), w.shape(), attributes), attributes);
    groups = attributes.group();
    filters = w.shape().dim(0);
    if (filters % groups != 0) {
      throw new InvalidDataException("%d filters do not divide into %d groups", filters, groups);
    }
    if (w.shape().dim(1) != geometry.channels() / groups) {
      throw new InvalidDataException(
          "the filters take %d channels, but the input has %d for each of %d group(s)",
          w.shape().dim(1), geometry.channels() / groups, groups);
    }
    if (bias != null && !bias.shape().equals(Shape.of(filters))) {
      throw new InvalidDataException(
          "bias must have shape [%d], one value per filter; got %s", filters, bias.shape());
    }
    // Rejects a complex or string dtype before the result is allocated.
    Decoder.requireReal(x.dtype());
    Decoder.requireReal(w.dtype());
    this.w = w;
    positions = geometry.getOutputShape().numel();
    long[] dims =
        LongStream.concat(
                LongStream.of(geometry.images(), filters),
                Arrays.stream(geometry.getOutputShape().dims()))
            .toArray();
    DType dtype =
        ResultTypes.promoteDtypes(x.dtype(), w.dtype(), (bias == null ? w : bias).dtype());
    output = new ResultBuffer(dtype, Shape.of(dims));
    biases = bias == null ? new double[0] : Kernels.values(bias);
  }

  static Tensor of(Tensor x, Operand w, @Nullable Tensor bias, ConvAttributes attributes) {
    Convolution convolution = new Convolution(x, w, bias, attributes);
    Tensor y = convolution.output.tensor;
    if (y.shape().numel() > 0 && !convolution.tryWinograd(x, attributes.channelsLast())) {
      convolution.compute(Arithmetic.of(y.dtype()), x, attributes.channelsLast());
    }
    int last = y.shape().rank() - 1;
    int[] order = IntStream.rangeClosed(0, last).map(i -> i == 0 ? 0 : i % last + 1).toArray();
    return attributes.channelsLast() ? TransposeKernel.of(y, order) : y;
  }

  private static long[] getKernelDims(Shape x, Shape w, ConvAttributes attributes) {
    if (w.rank() != x.rank() || w.rank() < 3) {
      throw new InvalidDataException(
          "x and w must have the same number of dimensions, at least 3; got %d and %d",
          x.rank(), w.rank());
    }
    long[] kernel = Arrays.copyOfRange(w.dims(), 2, w.rank());
    long[] declaredDims = attributes.kernelShape();
    if (declaredDims.length > 0 && !Arrays.equals(declaredDims, kernel)) {
      throw new InvalidDataException(
          "kernel_shape must equal the spatial dimensions of w, %s; got %s",
          Arrays.toString(kernel), Arrays.toString(declaredDims));
    }
    return kernel;
  }

  private boolean tryWinograd(Tensor x, boolean channelsLast) {
    return w instanceof ConstantOperand constant
        && output.tensor.dtype() == DType.FLOAT32
        && WinogradConvolution.supports(geometry, w.shape())
        && new WinogradConvolution(geometry, constant, biases).tryConvolve(x, channelsLast, output);
  }

  private <A> void compute(Arithmetic<A> arithmetic, Tensor x, boolean channelsLast) {
    Values weights = Values.of(w.load());
    int rows = (int) (filters / groups);
    long depth = geometry.channels() / groups * geometry.getKernelShape().numel();
    if (depth > 0 && DepthwiseConvolution.supports(geometry, rows)) {
      new DepthwiseConvolution<>(arithmetic, geometry, (int) groups, rows)
          .convolve(
              Matmul.viewAsMatrix(weights, 0, depth),
              new Patches(x, geometry.toPolyphase(), channelsLast).toMatrix(),
              createResultWriter(0));
      return;
    }
    Product.Matrix<A> patches = new Patches(x, geometry, channelsLast).toMatrix();
    Product<A> product = Product.of(arithmetic, rows, depth, (int) (geometry.images() * positions));
    for (int group = 0; group < groups; group++) {
      long firstRow = group * depth;
      product.multiply(
          Matmul.viewAsMatrix(weights, firstRow * rows, depth),
          (row, column, count, target, sourceOffset) ->
              patches.read(firstRow + row, column, count, target, sourceOffset),
          createResultWriter(group * rows));
    }
  }

  private <A> Product.Result<A> createResultWriter(int firstFilter) {
    int width = (int) positions;
    return new Product.Result<>() {
      @Override
      public void write(int row, int column, int count, A source, int sourceOffset) {
        for (int processed = 0, length; processed < count; processed += length) {
          int image = (column + processed) / width;
          int position = column + processed - image * width;
          length = Math.min(count - processed, width - position);
          long offset = (image * filters + firstFilter + row) * width + position;
          output.write(offset, length, source, sourceOffset + processed);
        }
      }

      @Override
      public double getBias(int row) {
        return biases.length == 0 ? 0 : biases[firstFilter + row];
      }
    };
  }
}
