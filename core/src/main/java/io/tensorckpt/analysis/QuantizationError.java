package io.tensorckpt.analysis;

import io.tensorckpt.aggregate.Moments;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.kernel.StreamedMatrix;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.Shape;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/** Measures the error of several quantization schemes in one pass over a tensor. */
public final class QuantizationError {
  private static final int MIN_BATCH_ELEMENTS = 8 << 10;
  private static final int MAX_BATCH_ELEMENTS = 16 << 20;

  private final List<Quantizer> quantizers;
  private final int rowLength;
  private final float tensorMax;
  private final float[] values;
  private final float[] rounded;
  private final double[] squaredErrors;

  private QuantizationError(
      List<Quantizer> quantizers, int rowLength, int batchLength, float tensorMax) {
    this.quantizers = quantizers;
    this.rowLength = rowLength;
    this.tensorMax = tensorMax;
    values = new float[batchLength];
    rounded = new float[batchLength];
    squaredErrors = new double[quantizers.size()];
  }

  /**
   * Returns the norm of each scheme's error over that of the tensor, by the scheme's name.
   *
   * @param moments of the whole tensor
   * @return null if there is no scheme, or the tensor is not a matrix of finite float32 values
   */
  public static @Nullable Map<String, Double> compute(
      List<Quantizer> quantizers, TensorDescriptor tensor, Moments moments, ReadSession session) {
    Shape shape = tensor.shape();
    float max = (float) Math.max(-moments.min(), moments.max());
    if (quantizers.isEmpty()
        || shape.rank() < 2
        || !tensor.dtype().isFloating()
        || tensor.undecoded() != null
        || shape.numel() == 0
        || moments.finiteCount() < shape.numel()
        || !Float.isFinite(max)) {
      return null;
    }
    long rowLength = shape.stride(WeightMatrices.isStack(tensor.name(), shape) ? 1 : 0);
    // A batch holds whole rows, and whole groups of the scheme whose groups continue across rows.
    long unit = rowLength * Math.max(1, Quantizer.NF4.groupLength / Long.lowestOneBit(rowLength));
    long batchLength = Math.min(shape.numel(), unit * Math.max(1, MIN_BATCH_ELEMENTS / unit));
    if (batchLength > MAX_BATCH_ELEMENTS) {
      return null;
    }
    QuantizationError error =
        new QuantizationError(quantizers, (int) rowLength, (int) batchLength, max);
    return WeightMatrices.computeFor(
        tensor, () -> error.measure(WeightMatrices.open(tensor, session), moments.l2Norm()));
  }

  private Map<String, Double> measure(StreamedMatrix matrix, double norm) {
    long numel = matrix.rows() * matrix.columns();
    matrix.prefetchAll();
    for (long offset = 0; offset < numel; offset += values.length) {
      int count = (int) Math.min(values.length, numel - offset);
      matrix.values().read(offset, values, 0, count);
      for (int i = 0; i < squaredErrors.length; i++) {
        roundBatch(quantizers.get(i), count);
        squaredErrors[i] += sumSquaredErrors(count);
      }
    }
    Map<String, Double> errors = new LinkedHashMap<>();
    for (int i = 0; i < squaredErrors.length; i++) {
      errors.put(quantizers.get(i).toString(), norm == 0 ? 0 : Math.sqrt(squaredErrors[i]) / norm);
    }
    return errors;
  }

  private void roundBatch(Quantizer quantizer, int count) {
    int spanLength = quantizer == Quantizer.NF4 ? count : rowLength;
    for (int spanEnd = spanLength; spanEnd <= count; spanEnd += spanLength) {
      for (int from = spanEnd - spanLength, to; from < spanEnd; from = to) {
        to = from + Math.min(quantizer.groupLength, spanEnd - from);
        quantizer.roundGroup(values, rounded, from, to, tensorMax);
      }
    }
  }

  private double sumSquaredErrors(int count) {
    double sum = 0;
    for (int i = 0; i < count; i++) {
      double error = rounded[i] - values[i];
      sum += error * error;
    }
    return sum;
  }
}
