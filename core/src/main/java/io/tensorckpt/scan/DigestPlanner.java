package io.tensorckpt.scan;

import io.tensorckpt.aggregate.StatsAggregator;
import io.tensorckpt.io.ArchiveMember;
import io.tensorckpt.io.FileRange;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.scan.DigestScan.Item;
import io.tensorckpt.scan.DigestScan.Member;
import io.tensorckpt.scan.DigestScan.Request;
import java.io.Serializable;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Comparator;
import java.util.Deque;
import java.util.HashMap;
import java.util.IdentityHashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/**
 * Groups a scan's items by the requested files that they read, and orders each group so that it
 * reads those files from start to end. A group has one local file. It has several remote files if
 * its items read them together, as for the steps of a run or the ranks of a sharded tensor.
 */
final class DigestPlanner<P extends Serializable> {
  /** Below this size, one task per file is fast enough on any number of cores. */
  private static final long MIN_STRAGGLER_BYTES = 1L << 30;

  /** Smaller files do not delay the end of a job. */
  private static final long MIN_WAVE_FILE_BYTES = 128 << 20;

  /** A file with a smaller share of an item's bytes holds its scales, and not its values. */
  private static final int MAX_SHARE_RATIO = 4;

  private final Scan<P, ?> scan;
  private final Map<StoredFile, Request> requestsByFile = new LinkedHashMap<>();
  private final Map<StoredFile, Item<P>> itemsByFile = new LinkedHashMap<>();
  private final List<Item<P>> items = new ArrayList<>();

  private DigestPlanner(Scan<P, ?> scan) {
    this.scan = scan;
  }

  static <P extends Serializable> List<Item<P>> planItems(
      ScanPlan<P, ?> plan, List<Request> requests) {
    DigestPlanner<P> planner = new DigestPlanner<>(plan.getScan());
    planner.addRequests(
        requests, plan.getInputBytes(), plan.getFinder().getExecutor().parallelism());
    planner.addMembers(plan.getItems());
    return planner.items;
  }

  /**
   * A local file that would leave cores idle is hashed by one task while others check its values,
   * sharing the page cache.
   */
  private void addRequests(List<Request> requests, long inputBytes, int coreCount) {
    List<Request> large =
        requests.stream()
            .filter(it -> it.file().isLocal() && it.file().length() >= MIN_WAVE_FILE_BYTES)
            .filter(it -> it.file().findCompressedStream() == null)
            .toList();
    int finalWaveSize = large.size() % coreCount;
    long stragglerBytes = Math.max(MIN_STRAGGLER_BYTES, 2 * inputBytes / coreCount);
    requests.forEach(request -> requestsByFile.put(request.file(), request));
    for (int i = 0; i < large.size(); i++) {
      Request request = large.get(i);
      if (request.file().length() > stragglerBytes
          || (i >= large.size() - finalWaveSize && 2 * finalWaveSize <= coreCount)) {
        requestsByFile.remove(request.file());
        items.add(new Item<>(List.of(request), List.of()));
      }
    }
  }

  private void addMembers(List<P> scanItems) {
    List<Member<P>> members = new ArrayList<>();
    scanItems.forEach(it -> members.add(new Member<>(it, members.size(), findRanges(it), false)));
    Map<Integer, Item<P>> itemsByIndex = new HashMap<>();
    members.stream()
        .filter(member -> !member.ranges().isEmpty())
        .sorted(Comparator.comparingInt(member -> -member.ranges().size()))
        .forEach(member -> itemsByIndex.put(member.index(), selectItem(member)));
    for (Request request : requestsByFile.values()) {
      Item<P> item = itemsByFile.computeIfAbsent(findRoot(request.file()), root -> createItem());
      // An archive's members come before it, since hashing a member's header reads the archive.
      item.requests().add(isRoot(request.file()) ? item.requests().size() : 0, request);
    }
    Set<Item<P>> added = Collections.newSetFromMap(new IdentityHashMap<>());
    for (Member<P> member : members) {
      Item<P> item = itemsByIndex.get(member.index());
      if (item == null) {
        items.add(new Item<>(List.of(), List.of(member)));
      } else {
        member.ranges().removeIf(range -> !isInItem(range.file(), item));
        item.members().add(member);
        if (added.add(item)) {
          items.add(item);
        }
      }
    }
    added.forEach(item -> sortInReadOrder(item.members()));
    itemsByFile.values().stream().filter(added::add).forEach(items::add);
  }

  private Item<P> createItem() {
    return new Item<>(new ArrayList<>(), new ArrayList<>());
  }

  @SuppressWarnings("ReferenceEquality") // Items are mutable here.
  private boolean isInItem(StoredFile file, Item<P> item) {
    return itemsByFile.get(findRoot(file)) == item;
  }

  /** Returns the item with most of the member's bytes, or a new one of its unassigned files. */
  @SuppressWarnings("ReferenceEquality") // Items are mutable here.
  private Item<P> selectItem(Member<P> member) {
    Item<P> created = createItem();
    IdentityHashMap<Item<P>, Long> bytesByItem = new IdentityHashMap<>();
    List<FileRange> ranges = member.ranges().stream().filter(it -> isRoot(it.file())).toList();
    Item<P> selected = created;
    for (FileRange range : ranges) {
      Item<P> item = itemsByFile.getOrDefault(range.file(), created);
      if (bytesByItem.merge(item, range.length(), Long::sum)
          >= bytesByItem.getOrDefault(selected, 0L)) {
        selected = item;
      }
    }
    if (selected == created) {
      ranges.forEach(range -> itemsByFile.putIfAbsent(range.file(), created));
    }
    return selected;
  }

  private boolean isRoot(StoredFile file) {
    return findRoot(file).equals(file);
  }

  /** Returns the outermost requested archive of a remote file, or else the file. */
  private StoredFile findRoot(StoredFile file) {
    return file.member() == null || file.isLocal()
        ? file
        : file.listContainers()
            .filter(requestsByFile::containsKey)
            .reduce(file, (inner, outer) -> outer);
  }

  /**
   * Returns the longest contiguous range that {@code item} reads of each requested file that holds
   * its values. A range in an archive's member precedes the same bytes' range in the archive.
   */
  private List<FileRange> findRanges(P item) {
    Map<StoredFile, FileRange> latest = new HashMap<>();
    Map<StoredFile, FileRange> longest = new LinkedHashMap<>();
    scan.collectRanges(
        item,
        range ->
            longest.merge(
                range.file(),
                latest.merge(range.file(), range, DigestPlanner::extendRange),
                (first, second) -> second.length() > first.length() ? second : first));
    long maxLength = longest.values().stream().mapToLong(FileRange::length).max().orElse(0);
    List<FileRange> ranges = new ArrayList<>();
    for (FileRange range : longest.values()) {
      boolean isLocal = range.file().isLocal();
      if (isLocal ? range.length() == maxLength : range.length() > maxLength / MAX_SHARE_RATIO) {
        for (FileRange it = range; it != null; it = findStoredRange(it)) {
          if (requestsByFile.containsKey(it.file()) && (!isLocal || ranges.isEmpty())) {
            ranges.add(it);
          }
        }
      }
    }
    return ranges;
  }

  /** Returns the union if {@code next} starts in or directly after {@code range}, else it alone. */
  private static FileRange extendRange(FileRange range, FileRange next) {
    return next.offset() < range.offset() || next.offset() > range.end()
        ? next
        : new FileRange(
            range.file(), range.offset(), Math.max(range.end(), next.end()) - range.offset());
  }

  /** Returns the range of the enclosing archive that holds {@code range}; null for no archive. */
  private static @Nullable FileRange findStoredRange(FileRange range) {
    ArchiveMember member = range.file().member();
    if (member == null) {
      return null;
    }
    FileRange stored = member.range();
    return member.isCompressed()
        ? stored
        : new FileRange(stored.file(), stored.offset() + range.offset(), range.length());
  }

  /**
   * Sorts the members that read several files by their relative position, and inserts each other
   * member before the first of them that reads a later range of its file.
   */
  private void sortInReadOrder(List<Member<P>> members) {
    members.sort(
        Comparator.<Member<P>>comparingDouble(it -> getRelativeOffset(getLastRange(it)))
            .thenComparingLong(it -> it.ranges().get(0).offset()));
    Map<StoredFile, Deque<Member<P>>> pendingByFile = new LinkedHashMap<>();
    List<Member<P>> shared = new ArrayList<>();
    for (Member<P> member : members) {
      if (member.ranges().stream().filter(range -> isRoot(range.file())).count() > 1) {
        shared.add(member);
      } else {
        pendingByFile
            .computeIfAbsent(getLastRange(member).file(), file -> new ArrayDeque<>())
            .add(member);
      }
    }
    members.clear();
    for (Member<P> member : shared) {
      for (FileRange range : member.ranges()) {
        Deque<Member<P>> pending = pendingByFile.get(range.file());
        while (pending != null
            && !pending.isEmpty()
            && getLastRange(pending.element()).offset() < range.offset()) {
          appendMember(pending.remove(), members);
        }
      }
      appendMember(member, members);
    }
    pendingByFile.values().forEach(pending -> pending.forEach(it -> appendMember(it, members)));
  }

  private void appendMember(Member<P> member, List<Member<P>> members) {
    Member<P> previous = members.isEmpty() ? null : members.get(members.size() - 1);
    boolean isAlias =
        previous != null
            && previous.ranges().equals(member.ranges())
            && scan.createAggregator(previous.item()) instanceof StatsAggregator first
            && scan.createAggregator(member.item()) instanceof StatsAggregator second
            && first.tensor().data().equals(second.tensor().data())
            && first.getLayoutKey().equals(second.getLayoutKey());
    members.add(new Member<>(member.item(), member.index(), member.ranges(), isAlias));
  }

  private static FileRange getLastRange(Member<?> member) {
    return member.ranges().get(member.ranges().size() - 1);
  }

  private static double getRelativeOffset(FileRange range) {
    return (double) range.offset() / Math.max(1, range.file().length());
  }
}
