package io.tensorckpt.scan;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.exec.Batches;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.function.Function;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/** Adds to the items of one pair of checkpoints the other tensors that their explanations need. */
final class ExplanationPlanner {
  private static final Pattern DIGITS = Pattern.compile("\\d+");

  /** An item's tensors, also if it does not compare them. Null if absent or not explainable. */
  record Operands(
      int itemIndex,
      TensorDiff record,
      @Nullable TensorDescriptor loaded,
      @Nullable TensorDescriptor base) {}

  private final List<DiffScan.Item> items;
  private final List<Operands> operands;

  /** The methods of this class replace elements of {@code items}. */
  ExplanationPlanner(List<DiffScan.Item> items, Checkpoint loaded, Checkpoint base) {
    this.items = items;
    TensorIndex loadedIndex = new TensorIndex(loaded);
    TensorIndex baseIndex = new TensorIndex(base);
    operands =
        IntStream.range(0, items.size())
            .mapToObj(index -> findOperands(index, items.get(index), loadedIndex, baseIndex))
            .toList();
  }

  private static Operands findOperands(
      int index, DiffScan.Item item, TensorIndex loaded, TensorIndex base) {
    TensorDiff record = item.record();
    if (record.undecodedReason() != null || record.status() == DiffStatus.SLICED) {
      return new Operands(index, record, null, null);
    }
    boolean isCompared = !item.inputs().isEmpty();
    return new Operands(
        index,
        record,
        filterExplainable(
            isCompared ? item.inputs().get(0) : loaded.findTensor(record.getTensor())),
        filterExplainable(
            isCompared ? item.inputs().get(1) : base.findTensor(record.getBaseTensor())));
  }

  private static @Nullable TensorDescriptor filterExplainable(@Nullable TensorDescriptor tensor) {
    return tensor != null && Explainer.isExplainable(tensor) ? tensor : null;
  }

  void addTransposeCandidates() {
    for (Operands pair : operands) {
      if (pair.record.status() == DiffStatus.RESHAPED
          && pair.loaded != null
          && pair.base != null
          && Explainer.isTransposedShape(pair.loaded.shape(), pair.base.shape())) {
        setInput(pair.itemIndex, new DiffScan.TransposeCandidate(pair.loaded, pair.base));
      }
    }
  }

  void addMoveCandidates() {
    record Candidate(Operands pair, TensorDescriptor tensor) {}
    List<Candidate> candidates = new ArrayList<>();
    for (Operands pair : operands) {
      if (pair.base != null && pair.base.numel() > 1) {
        candidates.add(new Candidate(pair, pair.base));
      }
    }
    for (List<Candidate> sameShape : groupByKey(candidates, it -> it.tensor.shape())) {
      // Names only divide a group that is too large to search.
      boolean isTooLarge = sameShape.size() > MoveCandidates.MAX_SIZE;
      for (List<Candidate> group :
          groupByKey(
              sameShape, it -> isTooLarge ? DIGITS.matcher(it.tensor.name()).replaceAll("") : "")) {
        for (List<Candidate> batch :
            Batches.partitionBySize(group, it -> 1, MoveCandidates.MAX_SIZE)) {
          MoveCandidates input = new MoveCandidates(batch.stream().map(Candidate::tensor).toList());
          batch.stream()
              .filter(it -> batch.size() > 1 && it.pair.record.status() == null)
              .forEach(it -> setInput(it.pair.itemIndex, input));
        }
      }
    }
  }

  void addBatchNormGroups() {
    Map<Integer, List<BatchNormGroup>> groupsByItem = new HashMap<>();
    for (boolean isBaseFolded : List.of(false, true)) {
      for (BatchNormGroup group : BatchNormPlanner.findGroups(operands, isBaseFolded)) {
        group
            .streamItemIndices()
            .forEach(index ->
                groupsByItem.computeIfAbsent(index, absent -> new ArrayList<>()).add(group));
      }
    }
    groupsByItem.forEach((index, groups) -> {
      DiffScan.Item item = items.get(index);
      items.set(
          index,
          new DiffScan.Item(
              item.record(),
              item.inputs(),
              item.explanationInput(),
              new BatchNormGroup.Membership(groups, index)));
    });
  }

  private static <T> Collection<List<T>> groupByKey(List<T> values, Function<T, Object> getKey) {
    return values.stream()
        .collect(Collectors.groupingBy(getKey, LinkedHashMap::new, Collectors.toList()))
        .values();
  }

  private void setInput(int itemIndex, DiffScan.ExplanationInput input) {
    DiffScan.Item item = items.get(itemIndex);
    items.set(itemIndex, new DiffScan.Item(item.record(), item.inputs(), input, item.batchNorms()));
  }

  /** Finds a checkpoint's tensors by stored name and shape. It is built on first use. */
  private static final class TensorIndex {
    private final Checkpoint checkpoint;

    /** A value is empty if its key is ambiguous. */
    private final Map<List<Object>, Optional<TensorDescriptor>> tensorsByKey = new HashMap<>();

    TensorIndex(Checkpoint checkpoint) {
      this.checkpoint = checkpoint;
    }

    @Nullable TensorDescriptor findTensor(@Nullable TensorMetadata metadata) {
      if (metadata == null) {
        return null;
      } else if (tensorsByKey.isEmpty()) {
        for (TensorDescriptor tensor : checkpoint.tensors()) {
          tensorsByKey.merge(
              List.of(tensor.storedName(), tensor.shape()),
              Optional.of(tensor),
              (first, second) -> Optional.empty());
        }
      }
      return tensorsByKey
          .getOrDefault(List.of(metadata.storedName(), metadata.shape()), Optional.empty())
          .map(tensor -> tensor.withName(metadata.name()))
          .orElse(null);
    }
  }
}
