package io.tensorckpt.audit;

import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.stream.Stream;

/**
 * How far a run's weights moved between two steps.
 *
 * @param change the root mean square difference of the weights that changed, so that it does not
 *     grow when more layers are unfrozen
 */
public record Interval(long baseStep, long step, double change) {
  private static final int RECENT_COUNT = 3;

  /**
   * Scales this change to the length of {@code other}, by the ratio of the lengths or its square
   * root, whichever is larger.
   */
  private double scaleTo(Interval other) {
    double ratio = (double) other.getLength() / (double) getLength();
    return change * Math.max(ratio, Math.sqrt(ratio));
  }

  private long getLength() {
    return Math.max(1, step - baseStep);
  }

  private double getMidpoint() {
    return Math.max(0.5, (step + (double) baseStep) / 2);
  }

  /**
   * Returns the largest change that the recent intervals predict for this one, allowing for a
   * linear warm-up.
   */
  double predictFromRecent(List<Interval> history) {
    Interval last = history.get(history.size() - 1);
    return Math.max(
        last.scaleTo(this) * Math.max(1, getMidpoint() / last.getMidpoint()),
        predictFromAll(selectRecent(history)));
  }

  /** Returns the largest change that any interval of {@code history} predicts for this one. */
  double predictFromAll(List<Interval> history) {
    return history.stream().mapToDouble(earlier -> earlier.scaleTo(this)).max().orElse(0);
  }

  /**
   * Returns {@code history} plus this interval, reduced to the recent intervals and the fastest
   * earlier one.
   */
  List<Interval> appendTo(List<Interval> history) {
    List<Interval> all = new ArrayList<>(history);
    all.add(this);
    Stream<Interval> fastest =
        all.subList(0, Math.max(0, all.size() - RECENT_COUNT)).stream()
            .max(Comparator.comparingDouble(earlier -> earlier.scaleTo(this)))
            .stream();
    return Stream.concat(fastest, selectRecent(all).stream()).toList();
  }

  private static List<Interval> selectRecent(List<Interval> history) {
    return history.subList(Math.max(0, history.size() - RECENT_COUNT), history.size());
  }
}
