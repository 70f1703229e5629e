package io.tensorckpt.format.pytorch;

import io.tensorckpt.format.HeaderContext;
import io.tensorckpt.format.pickle.TorchStorage;
import io.tensorckpt.format.zip.ZipDirectory;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.IOException;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.function.BiFunction;

/** The members of a torch zip archive. */
final class ArchiveMembers {
  private final Set<String> names;
  private final BiFunction<String, Long, ByteSource> contents;

  /** {@code content} receives a member and the size that the pickle declares for it. */
  <T> ArchiveMembers(Map<String, T> members, BiFunction<T, Long, ByteSource> content) {
    this.names = members.keySet();
    this.contents = (name, size) -> content.apply(Objects.requireNonNull(members.get(name)), size);
  }

  static ArchiveMembers of(HeaderContext context, ByteSource archive) throws IOException {
    return new ArchiveMembers(
        ZipDirectory.read(context.session(), archive, context.limits()),
        (member, size) -> member.getContent());
  }

  Set<String> names() {
    return names;
  }

  ByteSource get(String name) {
    return get(name, 0);
  }

  private ByteSource get(String name, long declaredSize) {
    if (!names.contains(name)) {
      throw new InvalidDataException("the member '%s' is missing from the archive", name);
    }
    return contents.apply(name, declaredSize);
  }

  /** Returns a storage whose member is resolved only after the whole pickle is parsed. */
  TorchStorage createStorage(String name, TorchStorage.Id id, boolean bigEndian) {
    return new TorchStorage(id.dtype(), bigEndian, () -> slicePrefix(name, id.byteCount()));
  }

  private ByteSource slicePrefix(String name, long requiredBytes) {
    ByteSource content = get(name, requiredBytes);
    if (content.length() < requiredBytes) {
      throw new InvalidDataException(
          "the storage '%s' is truncated: it has %d bytes of %d",
          name, content.length(), requiredBytes);
    }
    return content.slice(0, requiredBytes);
  }

  boolean isBigEndian(ReadSession session, String directory) throws IOException {
    if (!names.contains(directory + "byteorder")) {
      return false;
    }
    ByteSource order = get(directory + "byteorder");
    return order.length() > 0 && order.read(session, 0, 1).get() == 'b';
  }
}
