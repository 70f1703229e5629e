package io.tensorckpt.aggregate;

import io.tensorckpt.source.descriptor.TensorDescriptor;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;

/**
 * The order in which diffs that share tensors load them into a few buffers, called slots. A tensor
 * stays in its slot until its last diff, unless all slots are in use.
 */
record ReadSchedule(List<Step> steps) implements Serializable {
  /** Enough for a chain, a star, and a tree of five levels in depth-first order. */
  static final int SLOT_COUNT = 6;

  record Read(TensorDescriptor tensor, int slot) implements Serializable {}

  /** One diff, the slots of its tensors, and the reads that must precede it. */
  record Step(DiffAggregator diff, List<Read> reads, int loadedSlot, int baseSlot)
      implements Serializable {}

  static ReadSchedule of(List<DiffAggregator> diffs) {
    Map<Object, Integer> idsByKey = new HashMap<>();
    List<TensorDescriptor> operands =
        diffs.stream().flatMap(diff -> Stream.of(diff.base(), diff.loaded())).toList();
    int[] ids =
        operands.stream()
            .map(MultiDiffAggregator::getIdentityKey)
            .mapToInt(key -> idsByKey.computeIfAbsent(key, absent -> idsByKey.size()))
            .toArray();
    List<Integer> idsBySlot = new ArrayList<>(Collections.nCopies(SLOT_COUNT, -1));
    List<Step> steps = new ArrayList<>();
    for (int first = 0; first < ids.length; first += 2) {
      List<Read> reads = new ArrayList<>();
      for (int operand = first; operand < first + 2; operand++) {
        if (!idsBySlot.contains(ids[operand])) {
          int slot = selectSlot(idsBySlot, ids, first);
          idsBySlot.set(slot, ids[operand]);
          reads.add(new Read(operands.get(operand), slot));
        }
      }
      steps.add(
          new Step(
              diffs.get(first / 2),
              reads,
              idsBySlot.indexOf(ids[first + 1]),
              idsBySlot.indexOf(ids[first])));
    }
    return new ReadSchedule(steps);
  }

  /** Returns the first slot whose next use from {@code position} is latest, or never comes. */
  private static int selectSlot(List<Integer> idsBySlot, int[] ids, int position) {
    int selected = 0;
    int latestUse = -1;
    for (int slot = 0; slot < SLOT_COUNT && latestUse < ids.length; slot++) {
      int nextUse = position;
      while (nextUse < ids.length && ids[nextUse] != idsBySlot.get(slot)) {
        nextUse++;
      }
      if (nextUse > latestUse) {
        selected = slot;
        latestUse = nextUse;
      }
    }
    return selected;
  }

  /** Returns the tensor of each read, in read order. */
  List<TensorDescriptor> listReads() {
    return steps.stream().flatMap(step -> step.reads.stream()).map(Read::tensor).toList();
  }
}
