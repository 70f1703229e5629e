package io.tensorckpt.aggregate;

import java.util.Arrays;
import org.jspecify.annotations.Nullable;

/**
 * Compares batches of any dtypes elementwise, including NaN, complex numbers and 64-bit integers.
 */
final class ElementComparer {
  private static final ThreadLocal<ElementComparer> THREAD_LOCAL =
      ThreadLocal.withInitial(ElementComparer::new);

  /** Substitutes for absent imaginary parts or residuals. Only zeros are ever written to it. */
  private final double[] zeros = new double[ValueCursor.MAX_BATCH_SIZE];

  private final double[] realDifferences = new double[ValueCursor.MAX_BATCH_SIZE];
  private final double[] imaginaryDifferences = new double[ValueCursor.BATCH_SIZE];

  static ElementComparer getThreadLocal() {
    return THREAD_LOCAL.get();
  }

  /** Compares the first {@code count} elements of the two current batches. */
  void compare(
      ValueCursor loaded, ValueCursor base, int count, Tolerance tolerance, Comparison result) {
    boolean complex = loaded.getImaginaryParts() != null || base.getImaginaryParts() != null;
    if (!complex && result.tryAddDoubles(loaded, base, count, tolerance)) {
      return;
    }
    double[] x = loaded.getDoubles();
    double[] b = base.getDoubles();
    double[] xi = orZeros(loaded.getImaginaryParts());
    double[] bi = orZeros(base.getImaginaryParts());
    double[] xResiduals = orZeros(loaded.getRoundingResiduals());
    double[] bResiduals = orZeros(base.getRoundingResiduals());
    double largestX = 0;
    double largestB = 0;
    double largestD = 0;
    int changed = 0;
    int exceeding = 0;
    if (complex) {
      Arrays.fill(imaginaryDifferences, 0, count, 0);
    }
    for (int i = 0; i < count; i++) {
      boolean xFinite = Double.isFinite(x[i]) && (!complex || Double.isFinite(xi[i]));
      if (!(xFinite && Double.isFinite(b[i]) && (!complex || Double.isFinite(bi[i])))) {
        result.addNonfinite(isSameValue(x[i], b[i]) && isSameValue(xi[i], bi[i]), xFinite);
        x[i] = b[i] = xi[i] = bi[i] = realDifferences[i] = 0;
        continue;
      }
      realDifferences[i] = (x[i] - b[i]) + (xResiduals[i] - bResiduals[i]);
      double xMagnitude = Math.abs(x[i]);
      double bMagnitude = Math.abs(b[i]);
      double distance = Math.abs(realDifferences[i]);
      if (complex) {
        imaginaryDifferences[i] = xi[i] - bi[i];
        xMagnitude = Math.max(xMagnitude, Math.abs(xi[i]));
        bMagnitude = ValueCursor.computeMagnitude(b[i], bi[i]);
        distance = ValueCursor.computeMagnitude(realDifferences[i], imaginaryDifferences[i]);
      }
      changed += distance > 0 ? 1 : 0;
      exceeding += tolerance.isExceeded(distance, bMagnitude) ? 1 : 0;
      largestX = xMagnitude > largestX ? xMagnitude : largestX;
      largestB = bMagnitude > largestB ? bMagnitude : largestB;
      largestD = distance > largestD ? distance : largestD;
    }
    result.addCounts(changed, exceeding);
    Comparison.MaxMagnitudes maxMagnitudes =
        new Comparison.MaxMagnitudes(largestX, largestB, largestD);
    result.addSums(x, b, realDifferences, count, maxMagnitudes);
    if (complex) {
      result.addSums(xi, bi, imaginaryDifferences, count, maxMagnitudes);
    }
  }

  private double[] orZeros(double @Nullable [] part) {
    return part == null ? zeros : part;
  }

  private static boolean isSameValue(double left, double right) {
    return left == right || (Double.isNaN(left) && Double.isNaN(right));
  }
}
