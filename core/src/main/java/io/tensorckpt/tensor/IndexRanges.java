package io.tensorckpt.tensor;

import java.util.ArrayList;
import java.util.List;

/** Formats ascending indices as ranges: {@code 0-5, 9}. */
public final class IndexRanges {
  private static final int MAX_RANGE_COUNT = 12;

  private IndexRanges() {}

  public static String formatRanges(long[] indices) {
    List<String> ranges = new ArrayList<>();
    for (int from = 0, to = 0; from < indices.length; from = ++to) {
      if (ranges.size() == MAX_RANGE_COUNT) {
        return String.join(", ", ranges) + " and " + (indices.length - from) + " more";
      }
      while (to + 1 < indices.length && indices[to + 1] == indices[to] + 1) {
        to++;
      }
      ranges.add(indices[from] + (to > from ? "-" + indices[to] : ""));
    }
    return String.join(", ", ranges);
  }
}
