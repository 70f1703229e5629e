package io.tensorckpt.scan;

import io.tensorckpt.aggregate.Aggregator;
import io.tensorckpt.aggregate.DiffAggregator;
import io.tensorckpt.aggregate.MultiDiffAggregator;
import io.tensorckpt.aggregate.StatsAggregator;
import io.tensorckpt.exec.Batches;
import java.util.ArrayList;
import java.util.List;
import java.util.function.IntFunction;
import org.jspecify.annotations.Nullable;

/** Groups the items of a diff that read the same tensors, if reading those once is faster. */
final class DiffGroups {
  /** Bounds a task's memory. A tensor is read once for each group that needs it. */
  static final int MAX_GROUP_SIZE = 256;

  /** On a local disk, saving fewer bytes does not outweigh the extra job. */
  private static final long MIN_LOCAL_SAVED_BYTES = 32 << 20;

  record Member(int itemIndex, DiffAggregator diff) {}

  record Group(List<Member> members, MultiDiffAggregator aggregator) {}

  private DiffGroups() {}

  /**
   * @param sharedStats the statistics to compute in the same read
   */
  static List<Group> of(
      int itemCount,
      IntFunction<@Nullable Aggregator<?>> aggregatorByIndex,
      SharedStats sharedStats,
      boolean isRemote) {
    List<Member> candidates = new ArrayList<>();
    for (int item = 0; item < itemCount; item++) {
      if (aggregatorByIndex.apply(item) instanceof DiffAggregator diff
          && isShareable(diff, isRemote)) {
        candidates.add(new Member(item, diff));
      }
    }
    List<Group> groups = new ArrayList<>();
    long totalSavedBytes = 0;
    for (List<Member> members : partition(candidates, MAX_GROUP_SIZE)) {
      List<DiffAggregator> diffs = members.stream().map(Member::diff).toList();
      List<StatsAggregator> stats = sharedStats.assignTo(diffs);
      MultiDiffAggregator aggregator = new MultiDiffAggregator(diffs, stats);
      long savedBytes =
          getInputBytes(diffs)
              + stats.stream().mapToLong(it -> it.tensor().data().length()).sum()
              - aggregator.getInputBytes();
      if (savedBytes > 0) {
        groups.add(new Group(members, aggregator));
        totalSavedBytes += savedBytes;
      }
    }
    return isWorthSharing(totalSavedBytes, isRemote) ? groups : List.of();
  }

  /** Excludes small tensors, because adjacent ones are fetched in one request. */
  static boolean isShareable(DiffAggregator diff, boolean isRemote) {
    return diff.loaded().data().length() >= (isRemote ? 256 << 10 : 16 << 10)
        && MultiDiffAggregator.supports(diff);
  }

  static boolean isWorthSharing(long savedBytes, boolean isRemote) {
    return isRemote || savedBytes >= MIN_LOCAL_SAVED_BYTES;
  }

  /** Returns groups of at most {@code maxSize} members that common tensors connect. */
  static List<List<Member>> partition(List<Member> members, int maxSize) {
    return PairGraph.listComponents(
            members,
            member -> MultiDiffAggregator.getIdentityKey(member.diff.base()),
            member -> MultiDiffAggregator.getIdentityKey(member.diff.loaded()))
        .stream()
        .flatMap(component -> Batches.partitionBySize(component, member -> 1, maxSize).stream())
        .toList();
  }

  /** Returns the number of bytes that {@code diffs} read without sharing. */
  static long getInputBytes(List<DiffAggregator> diffs) {
    return diffs.stream()
        .mapToLong(diff -> diff.loaded().data().length() + diff.base().data().length())
        .sum();
  }
}
