package io.tensorckpt.aggregate;

import io.tensorckpt.simd.FloatPairSums;
import java.io.Serializable;

/** The tolerances of {@code numpy.isclose}. Both are finite and non-negative. */
public record Tolerance(double rtol, double atol) implements Serializable {
  boolean isExact() {
    return rtol == 0 && atol == 0;
  }

  public boolean isExceeded(double distance, double baseMagnitude) {
    return computeSlack(distance, baseMagnitude) < 0;
  }

  double computeSlack(double distance, double baseMagnitude) {
    return FloatPairSums.computeSlack(distance, baseMagnitude, rtol, atol);
  }
}
