package io.tensorckpt.format.pytorch;

import io.tensorckpt.format.HeaderContext;
import io.tensorckpt.format.pickle.PickleNode;
import io.tensorckpt.format.pickle.PickleSession;
import io.tensorckpt.format.pickle.PickleValues;
import io.tensorckpt.format.pickle.TorchStorage;
import io.tensorckpt.format.pickle.TorchType;
import io.tensorckpt.format.pickle.UnnamedTensor;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.ByteSourceInputStream;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import java.io.IOException;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.commons.compress.archivers.tar.TarArchiveEntry;
import org.apache.commons.compress.archivers.tar.TarArchiveInputStream;

/**
 * The tar archive of PyTorch 0.1, with separate members for storages, tensors and the pickled
 * object.
 */
final class TorchTar {
  private static final Set<String> MEMBERS = Set.of("sys_info", "pickle", "tensors", "storages");
  private static final int MAGIC_OFFSET = 257;
  private static final int BLOCK_BYTES = 512;

  /** The library loads an extended header into memory, so its input is limited to this length. */
  private static final int MAX_HEADER_BYTES = 16 * BLOCK_BYTES;

  private record Member(String name, long offset, long size) {}

  private final PickleSession pickles;
  private final Map<String, ByteSource> members = new HashMap<>();
  private final Map<String, TorchStorage> storages = new HashMap<>();
  private final Map<String, UnnamedTensor> tensors = new HashMap<>();

  private TorchTar(PickleSession pickles) {
    this.pickles = pickles;
  }

  static boolean matchesSignature(HeaderContext context) throws IOException {
    if (!context.readHeadText().startsWith("ustar", MAGIC_OFFSET)) {
      return false;
    }
    try {
      return MEMBERS.contains(readMemberHeader(context, 0).name);
    } catch (IOException | InvalidDataException e) {
      return false;
    }
  }

  static Object read(HeaderContext context, PickleSession pickles) throws IOException {
    TorchTar tar = new TorchTar(pickles);
    long position = 0;
    for (int i = 0; i < MEMBERS.size(); i++) {
      Member member = readMemberHeader(context, position);
      tar.members.put(member.name, context.bytes().slice(member.offset, member.size));
      position = (member.offset + member.size + BLOCK_BYTES - 1) / BLOCK_BYTES * BLOCK_BYTES;
    }
    tar.readStorages();
    tar.readTensors();
    return tar.open("pickle").readPickle(tar::loadPersistentId);
  }

  /** Opens a new stream per header, because the library skips content by reading it. */
  private static Member readMemberHeader(HeaderContext context, long position) throws IOException {
    long length = Math.min(MAX_HEADER_BYTES, context.file().length() - position);
    ByteSourceInputStream in = context.openInput(context.bytes().slice(position, length));
    TarArchiveEntry entry = new TarArchiveInputStream(in).getNextEntry();
    if (entry == null) {
      throw new InvalidDataException(
          "the tar archive is truncated: some of its members are missing");
    }
    return new Member(entry.getName(), position + in.position(), entry.getSize());
  }

  private PickleSession.Cursor open(String member) {
    return pickles.open(getRequired(members, member));
  }

  private void readStorages() throws IOException {
    PickleSession.Cursor cursor = open("storages");
    for (long remaining = PickleValues.asLong(cursor.readPickle()); remaining > 0; remaining--) {
      List<Object> header = PickleValues.asSequence(cursor.readPickle());
      DType dtype = TorchType.ofStorage(PickleValues.getItem(header, 2));
      ByteSource bytes =
          cursor.input().readSlice(TorchStorage.computeByteCount(dtype, cursor.input().readLong()));
      storages.put(toKey(header.get(0)), new TorchStorage(dtype, false, () -> bytes));
    }
    for (Object item : PickleValues.asSequence(cursor.readPickle())) {
      List<Object> view = PickleValues.asSequence(item);
      long count = PickleValues.asLong(PickleValues.getItem(view, 3));
      TorchStorage root = getRequired(storages, toKey(view.get(1)));
      ByteSource bytes = root.slice(PickleValues.asLong(view.get(2)), count).bytes().get();
      storages.put(toKey(view.get(0)), new TorchStorage(root.dtype(), false, () -> bytes));
    }
  }

  private void readTensors() throws IOException {
    PickleSession.Cursor cursor = open("tensors");
    ByteSourceInputStream in = cursor.input();
    for (long remaining = PickleValues.asLong(cursor.readPickle()); remaining > 0; remaining--) {
      List<Object> header = PickleValues.asSequence(cursor.readPickle());
      TorchStorage storage = getRequired(storages, toKey(PickleValues.getItem(header, 1)));
      int rank = Shape.checkRank(in.readInt());
      in.skipNBytes(Integer.BYTES);
      Shape shape = Shape.of(readLongs(in, rank));
      long[] strides = readLongs(in, rank);
      long offset = in.readLong();
      // PyTorch 0.1 had no scalars: a tensor of rank 0 was empty.
      tensors.put(
          toKey(header.get(0)),
          rank == 0
              ? storage.createView(storage.dtype(), 0, Shape.of(0), new long[1])
              : storage.createView(storage.dtype(), offset, shape, strides));
    }
  }

  private static long[] readLongs(ByteSourceInputStream in, int count) throws IOException {
    long[] values = new long[count];
    for (int i = 0; i < count; i++) {
      values[i] = in.readLong();
    }
    return values;
  }

  /**
   * A class's id is a tuple with its source code. Any other id is the key of a tensor or storage.
   */
  private Object loadPersistentId(Object id) throws IOException {
    if (id instanceof PickleNode withSource) {
      return PickleValues.getItem(withSource.items(), 0);
    }
    UnnamedTensor tensor = tensors.get(toKey(id));
    return tensor != null ? tensor : getRequired(storages, toKey(id));
  }

  private static String toKey(Object value) throws IOException {
    return value instanceof Number ? value.toString() : PickleValues.asString(value);
  }

  private static <T> T getRequired(Map<String, T> parts, String key) {
    T part = parts.get(key);
    if (part == null) {
      throw new InvalidDataException("the tar archive is damaged: '%s' is missing", key);
    }
    return part;
  }
}
