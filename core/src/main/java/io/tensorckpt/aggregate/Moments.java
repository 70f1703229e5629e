package io.tensorckpt.aggregate;

import io.tensorckpt.simd.DoubleSums;
import io.tensorckpt.simd.FloatAccumulator;
import io.tensorckpt.simd.FloatSums;
import java.io.Serializable;

/**
 * Mergeable counts, extremes, mean and variance. All but the counts cover only the finite values.
 */
public final class Moments implements Serializable {
  private static final long serialVersionUID = 1;

  /**
   * The largest ratio of the squares about the pivot to those about the mean. Above it, the pivot
   * moves.
   */
  private static final double MAX_CANCELLATION = 1.25;

  private long nanCount;
  private long infCount;
  private long zeroCount;
  private long finiteCount;
  private double min = Double.POSITIVE_INFINITY;
  private double max = Double.NEGATIVE_INFINITY;
  private double mean;
  private final ScaledSum deviations = new ScaledSum();
  private float pivot;

  public long nanCount() {
    return nanCount;
  }

  public long infCount() {
    return infCount;
  }

  public long zeroCount() {
    return zeroCount;
  }

  public long finiteCount() {
    return finiteCount;
  }

  public double min() {
    return min;
  }

  public double max() {
    return max;
  }

  public double mean() {
    return mean;
  }

  public double std() {
    return deviations.sqrtOfQuotient((double) finiteCount);
  }

  public double l2Norm() {
    ScaledSum squares = new ScaledSum();
    squares.add(deviations);
    squares.addSquare(mean, (double) finiteCount);
    return squares.sqrtOfQuotient(1);
  }

  /**
   * Adds a batch with float32 sums. Returns false, having added nothing, if those are unreliable.
   */
  boolean tryAdd(ValueCursor batch, int count, FloatSums sums) {
    for (int attempt = 0; attempt < 2; attempt++) {
      sums.computeStats(batch, count, pivot, (float) Math.min(-min, max));
      float low = sums.min;
      float high = sums.max;
      if (!Double.isFinite(sums.squares)) {
        break;
      }
      double shift = sums.sum / count;
      double squaredDeviations = sums.squares - sums.sum * shift;
      boolean isReliable =
          sums.squares >= FloatAccumulator.MIN_RELIABLE_SUM_OF_SQUARES
              && sums.squares <= MAX_CANCELLATION * squaredDeviations;
      double center = pivot + shift;
      // The loops are fastest with pivot 0, so it is used whenever it is accurate enough.
      pivot = center * center * count < squaredDeviations / 8 ? 0 : (float) center;
      if (low == high || isReliable) {
        zeroCount += count - sums.nonzeroCount;
        deviations.add(low == high ? 0 : squaredDeviations, 0);
        addGroup(count, low, high, low == high ? low : center);
        return true;
      }
    }
    pivot = 0;
    return false;
  }

  /** Adds any batch, with float64 sums. It may overwrite the batch's doubles. */
  void add(ValueCursor batch, int count) {
    // With one of its own values as the pivot, a batch loses only a few digits to cancellation.
    DoubleSums sums = DoubleSums.getThreadLocal();
    sums.computeStats(batch.toDoubleOperand(), count);
    if (sums.squares < 1 / ScaledSum.MIN_RELIABLE_SUM
        && (sums.squares > ScaledSum.MIN_RELIABLE_SUM || sums.min == sums.max)) {
      zeroCount += sums.zeroCount;
      deviations.add(sums.squares - sums.sum * sums.sum / count, 0);
      addGroup(count, sums.min, sums.max, sums.pivot + sums.sum / count);
    } else {
      addWithScaling(batch.getScalars(), count);
    }
  }

  void addRepeated(double value, long count) {
    if (Double.isFinite(value)) {
      zeroCount += value == 0 ? count : 0;
      addGroup(count, value, value, value);
    } else if (Double.isNaN(value)) {
      nanCount += count;
    } else {
      infCount += count;
    }
  }

  /** Handles NaN, Inf, and values whose squares overflow or underflow a double. */
  private void addWithScaling(double[] values, int count) {
    int finiteCount = 0;
    double low = Double.POSITIVE_INFINITY;
    double high = Double.NEGATIVE_INFINITY;
    for (int i = 0; i < count; i++) {
      double value = values[i];
      if (Double.isFinite(value)) {
        values[finiteCount++] = value;
        zeroCount += value == 0 ? 1 : 0;
        low = value < low ? value : low;
        high = value > high ? value : high;
      } else {
        addRepeated(value, 1);
      }
    }
    if (finiteCount == 0) {
      return;
    }
    int exponent = ScaledSum.chooseExponent(Math.max(-low, high));
    double scale = Math.scalb(1.0, -exponent);
    double first = values[0] * scale;
    double sum = 0;
    for (int i = 0; i < finiteCount; i++) {
      sum += values[i] * scale - first;
    }
    double center = first + sum / finiteCount;
    double squares = 0;
    for (int i = 0; i < finiteCount; i++) {
      double deviation = values[i] * scale - center;
      squares += deviation * deviation;
    }
    deviations.add(squares, 2 * exponent);
    addGroup(finiteCount, low, high, center / scale);
  }

  void add(Moments other) {
    nanCount += other.nanCount;
    infCount += other.infCount;
    zeroCount += other.zeroCount;
    if (other.finiteCount > 0) {
      deviations.add(other.deviations);
      addGroup(other.finiteCount, other.min, other.max, other.mean);
    }
  }

  /**
   * Applies Chan's parallel variance update for a group whose squared deviations are already added.
   */
  private void addGroup(long count, double low, double high, double groupMean) {
    double weight = (double) count / (double) (finiteCount + count);
    double delta = groupMean - mean;
    if (Double.isFinite(delta)) {
      deviations.addSquare(delta, (double) finiteCount * weight);
      mean += delta * weight;
    } else {
      deviations.addSquare(groupMean / 2 - mean / 2, 4 * (double) finiteCount * weight);
      mean = mean * (1 - weight) + groupMean * weight;
    }
    finiteCount += count;
    min = Math.min(min, low);
    max = Math.max(max, high);
  }
}
