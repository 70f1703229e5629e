package io.tensorckpt.format.tensorflow;

import io.tensorckpt.format.protobuf.ProtobufCursor;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.source.ByteSourceInputStream;
import io.tensorckpt.source.InlineSource;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;

/**
 * A BundleEntryProto from a bundle's index. The header is parsed by this class too, with its shard
 * count in {@code type}.
 */
final class BundleEntry {
  private static final int FULL_EXTENT = -1;

  /** A start and a length for each axis. */
  record Slice(long[] starts, long[] lengths) {
    /** Returns the index key under which this slice of the tensor {@code name} is stored. */
    String encodeKey(String name) {
      StringBuilder key =
          new StringBuilder("\0")
              .append(name)
              .append("\0\1")
              .append(starts.length == 0 ? "\0" : "\1" + (char) starts.length);
      for (int axis = 0; axis < starts.length; axis++) {
        key.append(encodeOrderedCode(starts[axis])).append(encodeOrderedCode(lengths[axis]));
      }
      return key.toString();
    }

    /**
     * Encodes TensorFlow's OrderedCode: a unary length prefix that preserves sort order, then 7
     * bits per byte.
     */
    private static String encodeOrderedCode(long number) {
      int count = (Long.SIZE - Long.numberOfLeadingZeros(number < 0 ? ~number : number)) / 7 + 1;
      if (count > Long.BYTES) {
        throw new InvalidDataException(
            "the index is damaged: the slice extent %d is too large", number);
      }
      long bits = number ^ (((1L << count) - 1) << (7 * count));
      char[] bytes = new char[count];
      for (int i = 0; i < count; i++) {
        bytes[i] = (char) ((bits >>> (Byte.SIZE * (count - 1 - i))) & 0xFF);
      }
      return new String(bytes);
    }
  }

  long type;
  Shape shape = Shape.of();
  boolean isBigEndian;
  long shard;
  long offset;
  long size;
  int crc;
  final List<Slice> slices = new ArrayList<>();

  BundleEntry(byte[] encoded, ReadSession session) throws IOException {
    ProtobufCursor entry =
        ProtobufCursor.of(new ByteSourceInputStream(session, new InlineSource(encoded)));
    while (entry.next()) {
      switch (entry.getFieldNumber()) {
        case 1 -> type = entry.getVarint();
        case 2 -> {
          isBigEndian = entry.isVarint() && entry.getVarint() != 0;
          shape = entry.isVarint() ? shape : Shape.of(readFieldPairs(entry.openMessage(), 2, 0)[0]);
        }
        case 3 -> shard = entry.isVarint() ? entry.getVarint() : 0;
        case 4 -> offset = entry.getVarint();
        case 5 -> size = entry.getVarint();
        case 6 ->
            crc =
                SortedTable.unmaskCrc(entry.sliceValue().read(session, 0, Integer.BYTES).getInt());
        case 7 -> {
          long[][] extents = readFieldPairs(entry.openMessage(), 1, FULL_EXTENT);
          slices.add(new Slice(extents[0], extents[1]));
        }
        default -> {}
      }
    }
  }

  /**
   * Returns fields 1 and 2 of each item of a repeated message, as two arrays. They default to 0 and
   * {@code secondDefault}.
   */
  private static long[][] readFieldPairs(ProtobufCursor list, int field, long secondDefault)
      throws IOException {
    List<long[]> items = new ArrayList<>();
    while (list.next()) {
      if (list.getFieldNumber() == field) {
        long[] item = {0, secondDefault};
        for (ProtobufCursor fields = list.openMessage(); fields.next(); ) {
          if (fields.isVarint() && fields.getFieldNumber() <= 2) {
            item[fields.getFieldNumber() - 1] = fields.getVarint();
          }
        }
        items.add(item);
        Shape.checkRank(items.size());
      }
    }
    return new long[][] {
      items.stream().mapToLong(item -> item[0]).toArray(),
      items.stream().mapToLong(item -> item[1]).toArray()
    };
  }
}
