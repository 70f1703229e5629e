package io.tensorckpt.format.pickle;

import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.ByteSourceInputStream;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.IOException;
import java.math.BigInteger;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/** Torch's format before 1.6: five pickles, then each storage, prefixed by its element count. */
public final class LegacyStream {
  private static final BigInteger MAGIC = new BigInteger("1950a86a20f9469cfc6c", 16);
  private static final Long VERSION = 1001L;

  private final Map<String, TorchStorage.Id> ids = new HashMap<>();
  private final Map<String, ByteSource> storages = new HashMap<>();

  private LegacyStream() {}

  /**
   * Returns the object in a legacy stream or a plain pickle. Consecutive pickles are returned as a
   * tuple.
   */
  public static Object read(PickleSession pickles, ByteSource bytes) throws IOException {
    PickleSession.Cursor cursor = pickles.open(bytes);
    List<Object> objects = new ArrayList<>();
    do {
      Object first = cursor.readPickle();
      objects.add(MAGIC.equals(first) ? new LegacyStream().readAfterMagic(cursor) : first);
    } while (hasNextPickle(cursor.input()));
    return objects.size() == 1 ? objects.get(0) : PickleNode.tuple(objects);
  }

  private static boolean hasNextPickle(ByteSourceInputStream in) throws IOException {
    long position = in.position();
    String next = new String(in.readNBytes(128), StandardCharsets.ISO_8859_1);
    in.seek(position);
    return PickleSession.startsWithPickle(next) || PickleSession.isTruncatedSignature(next);
  }

  private Object readAfterMagic(PickleSession.Cursor cursor) throws IOException {
    if (!VERSION.equals(cursor.readPickle())) {
      throw InvalidDataException.unsupported(
          "this version of PyTorch's legacy format is unsupported");
    }
    cursor.readPickle();
    Object root = cursor.readPickle(this::loadPersistentId);
    List<Object> keys = PickleValues.asSequence(cursor.readPickle());
    ByteSourceInputStream in = cursor.input();
    for (int i = 0; i < keys.size(); i++) {
      TorchStorage.Id id = ids.get(PickleValues.asString(keys.get(i)));
      if (id == null) {
        throw new InvalidDataException(
            "the file is damaged: no tensor references the storage '%.40s'",
            PickleValues.asString(keys.get(i)));
      }
      // Reading each count would cost a remote request. A wrong size shifts the last count, so
      // check only that.
      if (i < keys.size() - 1) {
        in.readSlice(Long.BYTES);
      } else if (in.readLong() != id.count()) {
        throw new InvalidDataException(
            "the file is damaged: the last storage does not have the %d elements that the pickle declares",
            id.count());
      }
      storages.put(id.key(), in.readSlice(id.byteCount()));
    }
    return root;
  }

  private Object loadPersistentId(Object persistentId) throws IOException {
    List<Object> parts = PickleValues.asSequence(persistentId);
    if (PickleValues.getItem(parts, 0) instanceof PickleString tag && tag.contentEquals("module")) {
      return PickleValues.getItem(parts, 1);
    }
    TorchStorage.Id id = TorchStorage.Id.of(persistentId);
    ids.putIfAbsent(id.key(), id);
    TorchStorage storage = new TorchStorage(id.dtype(), false, () -> getStorageBytes(id.key()));
    return parts.size() > 5 && parts.get(5) instanceof PickleNode view
        ? storage.slice(
            PickleValues.asLong(view.getArgument(1)), PickleValues.asLong(view.getArgument(2)))
        : storage;
  }

  private ByteSource getStorageBytes(String key) {
    ByteSource bytes = storages.get(key);
    if (bytes == null) {
      throw new InvalidDataException("its storage '%s' is missing from the file", key);
    }
    return bytes;
  }
}
