package io.tensorckpt.kernel;

import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Operand;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.tensor.Tensor;
import java.util.Arrays;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.commons.numbers.gamma.Erfc;

/**
 * An activation function. It is computed in float64, from a {@link CubicTable} if the result is
 * float32, and then rounded.
 */
public enum Activation {
  RELU,
  /** The exact form, with the error function. */
  GELU,
  SILU,
  SIGMOID,
  TANH,
  /** Along the last axis. */
  SOFTMAX;

  private static final int BATCH_SIZE = 1024;
  private static final double TANH_SATURATION = 20;
  private static final Map<Activation, CubicTable> TABLES = new ConcurrentHashMap<>();

  Tensor apply(Operand tensor) {
    Shape shape = tensor.shape();
    Values values = Values.of(tensor.dtype(), tensor.openWindow());
    ResultBuffer output = new ResultBuffer(ResultTypes.promoteDtypes(tensor.dtype()), shape);
    long step = this == SOFTMAX && shape.rank() > 0 ? shape.dim(shape.rank() - 1) : BATCH_SIZE;
    double[] batch = new double[(int) Math.min(step, shape.numel())];
    for (long offset = 0; offset < shape.numel(); offset += step) {
      int count = (int) Math.min(step, shape.numel() - offset);
      values.read(offset, batch, 0, count);
      applyInPlace(batch, output.tensor.dtype());
      output.write(offset, count, batch, 0);
    }
    return output.tensor;
  }

  private void applyInPlace(double[] x, DType resultDtype) {
    if (this == RELU) {
      // A plain loop, which the JIT vectorizes.
      for (int i = 0; i < x.length; i++) {
        x[i] = Math.max(x[i], 0);
      }
    } else if (this == SOFTMAX) {
      applySoftmax(x);
    } else if (resultDtype == DType.FLOAT64) {
      Arrays.setAll(x, i -> applyFactor(x[i], computeFactor(x[i])));
    } else {
      CubicTable factors = TABLES.computeIfAbsent(this, key -> new CubicTable(this::computeFactor));
      for (int i = 0; i < x.length; i++) {
        x[i] = applyFactor(x[i], factors.evaluate(x[i]));
      }
    }
  }

  /**
   * Returns the factor of the result that has no zero, so that a table keeps the relative accuracy
   * near 0. For tanh beyond {@link #TANH_SATURATION}, where the result is 1 or -1, it is unused.
   */
  private double computeFactor(double x) {
    return switch (this) {
      case GELU -> Erfc.value(-x * Math.sqrt(0.5)) / 2;
      case TANH -> x == 0 ? 1 : Math.tanh(x) / x;
      default -> 1 / (1 + Math.exp(-x));
    };
  }

  private double applyFactor(double x, double factor) {
    if (this == TANH && Math.abs(x) > TANH_SATURATION) {
      return Math.signum(x);
    }
    return this == SIGMOID ? factor : x * factor;
  }

  private static void applySoftmax(double[] x) {
    double maximum = Double.NEGATIVE_INFINITY;
    for (double value : x) {
      maximum = Math.max(maximum, value);
    }
    double sum = 0;
    for (int i = 0; i < x.length; i++) {
      x[i] = Math.exp(x[i] - maximum);
      sum += x[i];
    }
    for (int i = 0; i < x.length; i++) {
      x[i] /= sum;
    }
  }
}
