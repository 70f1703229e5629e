package io.tensorckpt.kernel;

import io.tensorckpt.kernel.ConvGeometry.Axis;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Operand;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.tensor.Tensor;
import java.util.Arrays;

/** Pools one spatial axis at a time. Padding is not counted, as by ONNX's default. */
public enum Pooling {
  MAX(Reduction.MAX),
  AVERAGE(Reduction.MEAN);

  private final Reduction reduction;

  Pooling(Reduction reduction) {
    this.reduction = reduction;
  }

  Tensor apply(Operand x, ConvAttributes attributes) {
    ConvGeometry geometry = ConvGeometry.of(x.shape(), attributes.kernelShape(), attributes);
    long[] dims = x.shape().dims();
    long[] outputDims = geometry.getOutputShape().dims();
    System.arraycopy(outputDims, 0, dims, attributes.channelsLast() ? 1 : 2, outputDims.length);
    Values values = Values.of(x.dtype(), x.openWindow());
    ResultBuffer output = new ResultBuffer(ResultTypes.promoteDtypes(x.dtype()), Shape.of(dims));
    if (output.tensor.shape().numel() == 0) {
      return output.tensor;
    }
    // A plane is one channel of one image, or with channels last a whole image.
    long pixelLength = attributes.channelsLast() ? geometry.channels() : 1;
    long planeCount = geometry.images() * geometry.channels() / pixelLength;
    double[][] stages = new double[outputDims.length + 1][];
    long[] stageDims = geometry.getInputShape().dims();
    long[] innerLengths = new long[outputDims.length];
    stages[0] = allocate(stageDims, pixelLength);
    for (int axis = 0; axis < outputDims.length; axis++) {
      requireInputInEachWindow(geometry.axes().get(axis), axis);
      stageDims[axis] = outputDims[axis];
      innerLengths[axis] = Shape.of(stageDims).stride(axis) * pixelLength;
      stages[axis + 1] = allocate(stageDims, pixelLength);
    }
    double[] pooled = stages[outputDims.length];
    for (long plane = 0; plane < planeCount; plane++) {
      values.read(plane * stages[0].length, stages[0], 0, stages[0].length);
      for (int axis = 0; axis < outputDims.length; axis++) {
        poolAxis(
            geometry.axes().get(axis), (int) innerLengths[axis], stages[axis], stages[axis + 1]);
      }
      output.write(plane * pooled.length, pooled.length, pooled, 0);
    }
    return output.tensor;
  }

  private static double[] allocate(long[] dims, long pixelLength) {
    Shape shape = Shape.of(Shape.of(dims).numel(), pixelLength);
    return new double[ResultBuffer.checkSize(DType.FLOAT64, shape) / Double.BYTES];
  }

  private static void requireInputInEachWindow(Axis axis, int axisIndex) {
    for (long position = 0; position < axis.output(); position++) {
      if (axis.findFirstTap(position, 0) >= axis.findFirstTap(position, axis.input())) {
        throw new InvalidDataException(
            "window %d of spatial axis %d covers only padding", position, axisIndex);
      }
    }
  }

  /** {@code source} is {@code [outer, axis.input, inner]}, and {@code target} likewise. */
  private void poolAxis(Axis axis, int inner, double[] source, double[] target) {
    Arrays.fill(target, reduction.identity);
    int sourceStride = (int) axis.input() * inner;
    int targetStride = (int) axis.output() * inner;
    for (int position = 0; position < axis.output(); position++) {
      long firstTap = axis.findFirstTap(position, 0);
      long endTap = axis.findFirstTap(position, axis.input());
      double weight = this == AVERAGE ? 1.0 / (double) (endTap - firstTap) : 1;
      for (long tap = firstTap; tap < endTap; tap++) {
        int from = (int) axis.getInputIndex(position, tap) * inner;
        for (int to = position * inner; to < target.length; to += targetStride) {
          for (int i = 0; i < inner; i++) {
            target[to + i] = reduction.combine(target[to + i], weight * source[from + i]);
          }
          from += sourceStride;
        }
      }
    }
  }
}
