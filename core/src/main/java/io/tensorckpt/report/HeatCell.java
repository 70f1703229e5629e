package io.tensorckpt.report;

import io.tensorckpt.util.NormRatio;
import java.util.ArrayList;
import java.util.List;

/** A cell of a heat map: the ratio of two joint L2 norms, and the table rows of its tensors. */
final class HeatCell {
  private final NormRatio ratio = new NormRatio();
  private final List<Integer> rowIndices = new ArrayList<>(0);
  private boolean hasNonFinite;

  static HeatCell of(double value) {
    HeatCell cell = new HeatCell();
    cell.add(value, 1, !Double.isFinite(value));
    return cell;
  }

  void add(double numerator, double denominator, boolean isNonFinite) {
    ratio.add(numerator, denominator);
    hasNonFinite |= isNonFinite || !Double.isFinite(numerator);
  }

  /** Adds the norms of {@code other}, and returns this. */
  HeatCell merge(HeatCell other) {
    ratio.merge(other.ratio);
    hasNonFinite |= other.hasNonFinite;
    return this;
  }

  boolean hasNonFinite() {
    return hasNonFinite;
  }

  /** Returns the ratio. It is infinite if a tensor holds NaN or Inf, or the denominator is 0. */
  double getValue() {
    return hasNonFinite ? Double.POSITIVE_INFINITY : ratio.getValue();
  }

  void addRowIndex(int index) {
    rowIndices.add(index);
  }

  /** Returns indices into the page rows of the report's {@link Section.TensorTable}. */
  List<Integer> getRowIndices() {
    return rowIndices;
  }
}
