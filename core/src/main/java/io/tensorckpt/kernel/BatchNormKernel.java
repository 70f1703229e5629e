package io.tensorckpt.kernel;

import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Operand;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.tensor.Tensor;
import java.util.List;

/** ONNX's BatchNormalization for inference, computed in float64. The channels are axis 1. */
final class BatchNormKernel {
  private static final int BATCH_SIZE = 1024;
  private static final List<String> PARAMETER_NAMES = List.of("scale", "bias", "mean", "variance");

  private BatchNormKernel() {}

  /** {@code parameters} are in the order of {@link #PARAMETER_NAMES}. */
  static Tensor of(Operand x, List<Tensor> parameters, double epsilon) {
    Shape shape = x.shape();
    if (shape.rank() < 2) {
      throw new InvalidDataException(
          "x must have a batch and a channel dimension; got rank %d", shape.rank());
    }
    DType dtype = ResultTypes.promoteDtypes(x.dtype());
    double[][] vectors = new double[parameters.size()][];
    for (int i = 0; i < vectors.length; i++) {
      Tensor parameter = parameters.get(i);
      if (!parameter.shape().equals(Shape.of(shape.dim(1)))) {
        throw new InvalidDataException(
            "%s must have shape [%d], one value per channel; got %s",
            PARAMETER_NAMES.get(i), shape.dim(1), parameter.shape());
      }
      dtype = ResultTypes.promoteDtypes(dtype, parameter.dtype());
      vectors[i] = Kernels.values(parameter);
    }
    double[] factors = vectors[0];
    int channelCount = factors.length;
    for (int channel = 0; channel < channelCount; channel++) {
      factors[channel] /= Math.sqrt(vectors[3][channel] + epsilon);
    }
    Values values = Values.of(x.dtype(), x.openWindow());
    ResultBuffer output = new ResultBuffer(dtype, shape);
    double[] batch = new double[(int) Math.min(BATCH_SIZE, shape.numel())];
    for (long offset = 0; offset < shape.numel(); offset += BATCH_SIZE) {
      int count = (int) Math.min(BATCH_SIZE, shape.numel() - offset);
      values.read(offset, batch, 0, count);
      AxisSlices slices = new AxisSlices(channelCount, shape.stride(1), offset, count);
      while (slices.next()) {
        int channel = slices.getIndex();
        double factor = factors[channel];
        double bias = vectors[1][channel];
        double mean = vectors[2][channel];
        for (int i = (int) slices.getStart(), end = (int) slices.getEnd(); i < end; i++) {
          batch[i] = (batch[i] - mean) * factor + bias;
        }
      }
      output.write(offset, count, batch, 0);
    }
    return output.tensor;
  }
}
