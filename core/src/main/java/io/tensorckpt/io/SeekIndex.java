package io.tensorckpt.io;

import java.lang.ref.ReferenceQueue;
import java.lang.ref.SoftReference;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.List;
import java.util.Map;
import java.util.NavigableMap;
import java.util.TreeMap;
import java.util.UUID;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/**
 * The points at which a compressed stream can be resumed. All readers of a stream in one JVM share
 * its index, and extend it as they decode. It is only a cache: the garbage collector may discard
 * it. Thread-safe.
 */
final class SeekIndex {
  private static final int MAX_POINTS = 512;
  private static final int MAX_RECENT_POINTS = 8;
  private static final long MIN_SPACING_BYTES = 1 << 20;
  private static final Map<UUID, Entry> INDEXES = new ConcurrentHashMap<>();
  private static final ReferenceQueue<SeekIndex> DISCARDED = new ReferenceQueue<>();

  /**
   * @param position the offset in the decoded stream
   * @param crc the CRC of the bytes from {@code memberStart} to {@code position}
   * @param memberStart the decoded offset of the current gzip member
   */
  record Point(long position, int crc, long memberStart, DeflateDecoder.State state) {}

  private static final class Entry extends SoftReference<SeekIndex> {
    final UUID streamId;

    Entry(UUID streamId, SeekIndex index) {
      super(index, DISCARDED);
      this.streamId = streamId;
    }
  }

  private final NavigableMap<Long, Point> points = new TreeMap<>();

  /** The targets of the latest long seeks, since the next read tends to be near one. */
  private final Deque<Point> recentPoints = new ArrayDeque<>();

  private long spacingBytes = MIN_SPACING_BYTES;
  private volatile long decodedLength = -1;

  static synchronized SeekIndex getOrCreate(UUID streamId) {
    for (Object discarded; (discarded = DISCARDED.poll()) != null; ) {
      INDEXES.remove(((Entry) discarded).streamId, discarded);
    }
    Entry entry = INDEXES.get(streamId);
    SeekIndex index = entry == null ? null : entry.get();
    if (index == null) {
      index = new SeekIndex();
      INDEXES.put(streamId, new Entry(streamId, index));
    }
    return index;
  }

  /** Returns the last point at or before {@code position}, or null if there is none. */
  synchronized @Nullable Point findPoint(long position) {
    Map.Entry<Long, Point> floor = points.floorEntry(position);
    Point nearest = floor == null ? null : floor.getValue();
    for (Point point : recentPoints) {
      if (point.position <= position && (nearest == null || point.position > nearest.position)) {
        nearest = point;
      }
    }
    return nearest;
  }

  /** Adds the point at {@code position} if it is far enough past the last one. */
  synchronized void offerPoint(long position, Supplier<Point> point) {
    if (position - (points.isEmpty() ? 0 : points.lastKey()) < spacingBytes) {
      return;
    }
    points.put(position, point.get());
    if (points.size() > MAX_POINTS) {
      List<Long> positions = List.copyOf(points.keySet());
      for (int i = 1; i < positions.size(); i += 2) {
        points.remove(positions.get(i));
      }
      spacingBytes *= 2;
    }
  }

  synchronized void addRecentPoint(Point point) {
    recentPoints.addLast(point);
    if (recentPoints.size() > MAX_RECENT_POINTS) {
      recentPoints.removeFirst();
    }
  }

  void markComplete(long length) {
    decodedLength = length;
  }

  /** Returns the length of the stream, or -1 until its CRC has been verified. */
  long getDecodedLength() {
    return decodedLength;
  }

  /** Returns whether the stream has been decoded to its end. */
  boolean isComplete() {
    return decodedLength >= 0;
  }
}
