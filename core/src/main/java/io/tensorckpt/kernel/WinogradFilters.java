package io.tensorckpt.kernel;

import io.tensorckpt.simd.Arithmetic;
import io.tensorckpt.tensor.Shape;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;

/**
 * 3x3 filters for {@link WinogradConvolution}: a packed channels x filters matrix per component.
 */
record WinogradFilters(List<PackedMatrix<float[]>> components) {
  static final int COMPONENTS = 16;

  /** The filter transform along one axis. */
  private static final double[][] TRANSFORM = {
    {1, 0, 0}, {0.5, 0.5, 0.5}, {0.5, -0.5, 0.5}, {0, 0, 1}
  };

  static long countBytes(Shape w) {
    return COMPONENTS * PackedMatrix.countBytes(Arithmetic.createForFloats(), w.dim(1), w.dim(0));
  }

  /** Returns the cached form of {@code w}. */
  static WinogradFilters of(ConstantOperand w) {
    return w.getForm(WinogradFilters.class, countBytes(w.shape()), () -> transformFilters(w));
  }

  private static WinogradFilters transformFilters(ConstantOperand w) {
    int filters = (int) w.shape().dim(0);
    int channels = (int) w.shape().dim(1);
    double[] taps = Kernels.values(w.load());
    List<PackedMatrix<float[]>> components = new ArrayList<>();
    for (double[] rowFactors : TRANSFORM) {
      for (double[] columnFactors : TRANSFORM) {
        double[] factors = new double[9];
        Arrays.setAll(factors, tap -> rowFactors[tap / 3] * columnFactors[tap % 3]);
        Product.Matrix<float[]> component =
            (channel, firstFilter, count, target, offset) -> {
              for (int i = 0; i < count; i++) {
                int start = (int) ((firstFilter + i) * channels + channel) * factors.length;
                double sum = 0;
                for (int tap = 0; tap < factors.length; tap++) {
                  sum += factors[tap] * taps[start + tap];
                }
                target[offset + i] = (float) sum;
              }
            };
        components.add(PackedMatrix.of(Arithmetic.createForFloats(), component, channels, filters));
      }
    }
    return new WinogradFilters(components);
  }
}
