package io.tensorckpt.io;

import java.io.Serializable;
import java.nio.ByteBuffer;
import java.util.HashMap;
import java.util.Map;
import java.util.Objects;
import java.util.TreeMap;

/**
 * Computes the CRC-32 of archive entries from ranges that are read in any order, by any number of
 * tasks. Throws as soon as an entry is fully covered and its CRC does not match.
 */
public final class CrcAccumulator implements Serializable {
  private static final long serialVersionUID = 1;

  /** The CRC of a range of an entry; {@code end} is exclusive. */
  private record Span(long end, int crc) implements Serializable {}

  /** The ranges that have been read from one archive entry. */
  public static final class Entry implements Serializable {
    private static final long serialVersionUID = 1;
    private final Crc algorithm;
    private final String file;
    private final long length;

    /** Keyed by start offset. Spans neither overlap nor adjoin. */
    private final TreeMap<Long, Span> spans = new TreeMap<>();

    /** The stored CRC, or zero if it is not known yet or the writer computed none. */
    private int expectedCrc;

    private Entry(Crc algorithm, String file, long length) {
      this.algorithm = algorithm;
      this.file = file;
      this.length = length;
    }

    public boolean isEmpty() {
      return spans.isEmpty();
    }

    public void setExpectedCrc(int crc) {
      expectedCrc = crc;
    }

    /** Adds the remaining bytes of {@code bytes}, which were read at {@code position}. */
    public void add(long position, ByteBuffer bytes) {
      long end = position + bytes.remaining();
      for (long cursor = position; cursor < end; ) {
        Map.Entry<Long, Span> before = spans.floorEntry(cursor);
        if (before != null && before.getValue().end > cursor) {
          cursor = before.getValue().end;
          continue;
        }
        long spanEnd = Math.min(end, Objects.requireNonNullElse(spans.higherKey(cursor), end));
        int crc =
            algorithm.compute(
                bytes.slice(
                    bytes.position() + (int) (cursor - position), (int) (spanEnd - cursor)));
        insertSpan(cursor, new Span(spanEnd, crc));
        cursor = spanEnd;
      }
      verifyIfComplete();
    }

    private void insertSpan(long start, Span span) {
      Span after = spans.remove(span.end);
      if (after != null) {
        span = concatenateSpans(span, after);
      }
      Map.Entry<Long, Span> before = spans.lowerEntry(start);
      if (before != null && before.getValue().end == start) {
        spans.put(before.getKey(), concatenateSpans(before.getValue(), span));
      } else {
        spans.put(start, span);
      }
    }

    private Span concatenateSpans(Span first, Span second) {
      return new Span(
          second.end, algorithm.concatenate(first.crc, second.crc, second.end - first.end));
    }

    private void verifyIfComplete() {
      Span first = spans.get(0L);
      if (first != null && first.end == length && expectedCrc != 0 && first.crc != expectedCrc) {
        throw new FileReadException(
            file,
            "the file is damaged: "
                + (algorithm == Crc.ZIP ? "a zip member" : "a tensor")
                + " fails its checksum: expected %08x, got %08x".formatted(expectedCrc, first.crc));
      }
    }
  }

  private final Map<Serializable, Entry> entries = new HashMap<>();

  public Entry getOrCreateEntry(Serializable key, Crc algorithm, String file, long length) {
    return entries.computeIfAbsent(key, unused -> new Entry(algorithm, file, length));
  }

  /** Receives a range of the entry that was created with {@code key}. */
  public interface GapConsumer {
    void accept(Serializable key, long offset, long length);
  }

  /** Reports the unread ranges of each partly read entry. */
  public void forEachGap(GapConsumer action) {
    for (Map.Entry<Serializable, Entry> keyed : Map.copyOf(entries).entrySet()) {
      Entry entry = keyed.getValue();
      if (entry.isEmpty()) {
        continue;
      }
      TreeMap<Long, Span> spans = new TreeMap<>(entry.spans);

      spans.put(entry.length, new Span(entry.length, 0));
      long position = 0;
      for (Map.Entry<Long, Span> span : spans.entrySet()) {
        if (span.getKey() > position) {
          action.accept(keyed.getKey(), position, span.getKey() - position);
        }
        position = span.getValue().end;
      }
    }
  }

  /** Moves all entries to a new accumulator, and leaves this one empty. */
  public CrcAccumulator drain() {
    CrcAccumulator drained = new CrcAccumulator();
    drained.entries.putAll(entries);
    entries.clear();
    return drained;
  }

  /** Merges the ranges that another task has read. Spans that overlap a known span are ignored. */
  public void merge(CrcAccumulator other) {
    other.entries.forEach((key, otherEntry) -> {
      Entry entry = getOrCreateEntry(key, otherEntry.algorithm, otherEntry.file, otherEntry.length);
      entry.expectedCrc = otherEntry.expectedCrc == 0 ? entry.expectedCrc : otherEntry.expectedCrc;
      otherEntry.spans.forEach((start, span) -> {
        Map.Entry<Long, Span> last = entry.spans.lowerEntry(span.end);
        if (last == null || last.getValue().end <= start) {
          entry.insertSpan(start, span);
        }
      });
      entry.verifyIfComplete();
    });
  }
}
