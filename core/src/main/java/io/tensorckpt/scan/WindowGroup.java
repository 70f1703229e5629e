package io.tensorckpt.scan;

import io.tensorckpt.aggregate.Comparison;
import io.tensorckpt.aggregate.DiffAggregator;
import io.tensorckpt.aggregate.MultiAxisAggregation;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.scan.AxisScan.Window;
import io.tensorckpt.scan.DiffGroups.Member;
import java.io.IOException;
import java.io.Serializable;
import java.io.UncheckedIOException;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;

/**
 * Windows of a diff by axis that read the same tensors. They have too many states to pass through
 * the driver, so one task evaluates them, in one read.
 */
final class WindowGroup implements Serializable {
  private static final long serialVersionUID = 1;

  /** Bounds a task's memory: a state takes about 200 bytes. */
  private static final int MAX_STATE_COUNT = 1 << 18;

  /** Leaves room for the states of 16 pairs. */
  static final int MAX_WINDOW_LENGTH = MAX_STATE_COUNT / 16;

  /** A window's position in its group. */
  record Membership(WindowGroup group, int position) implements Serializable {}

  /** The states of the group that a task evaluated last; null if that failed. */
  private static final class Cache implements ReadSession.CachedState {
    @Nullable WindowGroup group;
    @Nullable List<List<Comparison>> states;
  }

  final MultiAxisAggregation aggregation;

  private WindowGroup(MultiAxisAggregation aggregation) {
    this.aggregation = aggregation;
  }

  /**
   * Returns the windows with each group's members adjacent, or null if sharing is not faster.
   *
   * @param createDiff gives the aggregator of a window's inputs, if the window is part of a diff
   */
  static <P> @Nullable List<Window<P>> assignGroups(
      List<Window<P>> windows,
      Function<Window<P>, @Nullable DiffAggregator> createDiff,
      boolean isRemote) {
    Map<Object, List<Member>> candidatesByTiling = new LinkedHashMap<>();
    for (int i = 0; i < windows.size(); i++) {
      DiffAggregator diff = createDiff.apply(windows.get(i));
      if (diff != null && DiffGroups.isShareable(diff, isRemote)) {
        candidatesByTiling
            .computeIfAbsent(MultiAxisAggregation.getTilingKey(diff), key -> new ArrayList<>())
            .add(new Member(i, diff));
      }
    }
    List<List<Window<P>>> replacements = new ArrayList<>(windows.stream().map(List::of).toList());
    long totalSavedBytes = 0;
    for (List<Member> candidates : candidatesByTiling.values()) {
      Window<P> sample = windows.get(candidates.get(0).itemIndex());
      int maxSize = Math.min(DiffGroups.MAX_GROUP_SIZE, MAX_STATE_COUNT / sample.indexCount());
      for (List<Member> members :
          maxSize == 0 ? List.<List<Member>>of() : DiffGroups.partition(candidates, maxSize)) {
        List<DiffAggregator> diffs = members.stream().map(Member::diff).toList();
        WindowGroup group = new WindowGroup(new MultiAxisAggregation(diffs, sample.axis()));
        long savedBytes = DiffGroups.getInputBytes(diffs) - group.aggregation.getInputBytes();
        if (savedBytes > 0) {
          totalSavedBytes += savedBytes;
          List<Window<P>> grouped = new ArrayList<>();
          for (Member member : members) {
            grouped.add(
                windows.get(member.itemIndex()).withGroup(new Membership(group, grouped.size())));
            replacements.set(member.itemIndex(), List.of());
          }
          replacements.set(members.get(0).itemIndex(), grouped);
        }
      }
    }
    return totalSavedBytes > 0 && DiffGroups.isWorthSharing(totalSavedBytes, isRemote)
        ? replacements.stream().flatMap(List::stream).toList()
        : null;
  }

  /**
   * Returns the states of a member, and evaluates the whole group on the first call. After a
   * failure it returns null: each window then reads its own inputs, so that only those of the bad
   * file fail.
   */
  @SuppressWarnings("ReferenceEquality") // A task's windows refer to one instance of their group.
  @Nullable List<Comparison> findStates(int position, ReadSession session) {
    Cache cache;
    try {
      // The child session opens no file, so it never evicts this entry.
      cache = session.forInput(Cache.class).getOrOpen(Cache.class, Cache::new);
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
    if (cache.group != this) {
      cache.group = this;
      cache.states = null;
      try {
        List<List<Comparison>> states = aggregation.aggregateByIndex(session);
        session.verifyFilesUnchanged();
        cache.states = states;
      } catch (FileReadException failure) {
        return null;
      }
    }
    return cache.states == null ? null : cache.states.get(position);
  }
}
