package io.tensorckpt.audit;

import io.tensorckpt.scan.DiffStatus;
import io.tensorckpt.scan.Explanation;
import io.tensorckpt.scan.TensorDiff;
import io.tensorckpt.scan.TensorMetadata;
import io.tensorckpt.util.Formatting;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import org.jspecify.annotations.Nullable;

/** Measures how much of a pair's weights was compared. */
final class PairCoverage {
  private final List<String> undecoded = new ArrayList<>();
  private final List<String> sliced = new ArrayList<>();
  private long recordCount;
  private long comparedCount;
  private long comparedElements;
  private long loadedElements;
  private long baseElements;
  private double comparedBytes;
  private double totalBytes;

  void add(TensorDiff diff) {
    recordCount++;
    loadedElements += diff.getNumel();
    baseElements += diff.getBaseNumel();
    boolean isCompared = diff.counts() != null || diff.explanation() != null;
    long sharedElements = Math.min(diff.getNumel(), diff.getBaseNumel());
    if (isCompared) {
      comparedCount++;
      comparedElements += sharedElements;
    } else if (diff.status() == DiffStatus.UNDECODED) {
      undecoded.add(diff.getName());
    } else if (diff.status() == DiffStatus.SLICED) {
      sliced.add(diff.getName());
    }
    long checkedElements =
        diff.explanation() == Explanation.FOLDED_BATCH_NORM
            ? Long.MAX_VALUE
            : isCompared ? sharedElements : 0;
    addBytes(diff.getTensor(), checkedElements);
    addBytes(diff.getBaseTensor(), checkedElements);
  }

  private void addBytes(@Nullable TensorMetadata tensor, long checkedElements) {
    if (tensor != null && tensor.numel() > 0) {
      // The diff view's rows have no byte counts.
      double byteCount = tensor.byteCount() > 0 ? tensor.byteCount() : tensor.numel();
      totalBytes += byteCount;
      comparedBytes += byteCount * Math.min(1, (double) checkedElements / tensor.numel());
    }
  }

  boolean isEmpty() {
    return recordCount == 0;
  }

  /** Returns the fraction of both sides' bytes that was compared. */
  double getCheckedFraction() {
    return totalBytes > 0 ? comparedBytes / totalBytes : comparedCount > 0 ? 1 : 0;
  }

  /** Returns why too little was compared for a verdict, if so. */
  Optional<String> describeGap() {
    long smallerSideElements = Math.min(loadedElements, baseElements);
    if (!undecoded.isEmpty()) {
      return Optional.of(NamePatterns.describeTensors(undecoded, "with undecoded quantized codes"));
    } else if (!sliced.isEmpty()) {
      return Optional.of(
          NamePatterns.describeTensors(sliced, "of which a file holds one rank's slice"));
    } else if (comparedCount == 0 || 2 * comparedElements < smallerSideElements) {
      return Optional.of(
          "only "
              + Formatting.formatPercentage(comparedElements, Math.max(1, smallerSideElements))
              + " of the smaller side could be compared. It may be another model");
    }
    return Optional.empty();
  }
}
