package io.tensorckpt.audit;

import io.tensorckpt.finding.Finding;
import io.tensorckpt.finding.FindingKind;
import io.tensorckpt.scan.TensorMetadata;
import io.tensorckpt.scan.TensorStats;
import io.tensorckpt.util.Formatting;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;
import java.util.regex.Pattern;

/** Finds experts of one layer whose matrices have the same statistics, and so the same values. */
final class DuplicateExpertCheck implements Serializable {
  private static final long serialVersionUID = 1;

  /** Allows for the order of summation. Independent matrices of 1e9 values differ by about 1e-5. */
  private static final double TOLERANCE = 1e-9;

  /** Smaller matrices may have equal statistics by chance. */
  private static final int MIN_ELEMENT_COUNT = 64;

  /** Experts may share an adapter's factor, and quantization scales have few distinct values. */
  private static final Pattern MAY_BE_EQUAL = Pattern.compile("(?i)lora|scale");

  private record Weight(String prefix, String suffix) implements Serializable {}

  private record Expert(int index, TensorStats.Distribution values) implements Serializable {}

  private final Map<Weight, List<Expert>> expertsByWeight = new HashMap<>();

  void add(IndexedName name, TensorMetadata tensor, TensorStats.Distribution values) {
    int position = name.findExpertPosition();
    if (position >= 0 && tensor.numel() >= MIN_ELEMENT_COUNT && values.min() < values.max()) {
      expertsByWeight
          .computeIfAbsent(
              new Weight(name.getPrefix(position), name.getSuffix(position)),
              key -> new ArrayList<>())
          .add(new Expert(name.getIndex(position), values));
    }
  }

  void merge(DuplicateExpertCheck other) {
    ModelChecks.mergeLists(expertsByWeight, other.expertsByWeight);
  }

  /** Reports one finding for each set of equal matrices. */
  void finish(String checkpoint, Consumer<Finding> findings) {
    expertsByWeight.forEach((weight, experts) -> {
      if (MAY_BE_EQUAL.matcher(weight.suffix).find()) {
        return;
      }
      experts.sort(Comparator.comparingDouble(expert -> expert.values.l2Norm()));
      for (int start = 0, end; start < experts.size(); start = end) {
        end = start + 1;
        while (end < experts.size()
            && experts.get(start).values.isCloseTo(experts.get(end).values, TOLERANCE)) {
          end++;
        }
        if (end - start > 1) {
          int[] indices =
              experts.subList(start, end).stream().mapToInt(Expert::index).sorted().toArray();
          findings.accept(
              new Finding(
                  checkpoint,
                  weight.prefix + indices[1] + weight.suffix,
                  null,
                  FindingKind.DUPLICATE_EXPERTS,
                  Formatting.format(
                      "It duplicates %s%d%s: %d of %d experts have this matrix",
                      weight.prefix, indices[0], weight.suffix, indices.length, experts.size())));
        }
      }
    });
  }
}
