package io.tensorckpt.format.dcp;

import io.tensorckpt.format.HeaderContext;
import io.tensorckpt.format.pickle.PickleNode;
import io.tensorckpt.format.pickle.PickleValues;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import java.io.IOException;
import java.util.HashMap;
import java.util.Map;
import java.util.Set;
import java.util.TreeSet;
import org.jspecify.annotations.Nullable;

/** The {@code storage_data} of a distributed checkpoint, which maps each item to a file range. */
final class StorageMap {
  record Item(StoredFile file, ByteSource archive) {}

  /** {@code origin} is null for an item that is not a tensor. */
  private record Key(String name, @Nullable Shape origin) {}

  private record Location(String path, long offset, long length, boolean transformed) {}

  private final Map<Key, Location> locations = new HashMap<>();
  private final Set<String> paths = new TreeSet<>();

  StorageMap(PickleNode metadata) throws IOException {
    PickleNode table = PickleNode.from(metadata.get("storage_data"));
    for (int i = 0; i < table.entryCount(); i++) {
      PickleNode index = PickleNode.from(table.key(i));
      PickleNode info = PickleNode.from(table.value(i));
      Location location =
          new Location(
              PickleValues.asString(info.get("relative_path")),
              PickleValues.asLong(info.get("offset")),
              PickleValues.asLong(info.get("length")),
              info.find("transform_descriptors") instanceof PickleNode list
                  && !list.items().isEmpty());
      Shape origin =
          index.find("offset") instanceof PickleNode offset ? PickleValues.asShape(offset) : null;
      locations.put(new Key(PickleValues.asString(index.get("fqn")), origin), location);
      paths.add(location.path);
    }
  }

  boolean referencesFile(String path) {
    return paths.contains(path);
  }

  /**
   * References all existing files before failing for a missing one, so that they are not reported
   * separately.
   */
  void addReferencedFiles(HeaderContext context) throws IOException {
    for (String path : paths) {
      context.siblings().find(path).ifPresent(context.output()::addReferencedFile);
    }
    for (String path : paths) {
      context.siblings().require(path);
    }
  }

  Item getItem(HeaderContext context, String name, @Nullable Shape origin) throws IOException {
    Location location = locations.get(new Key(name, origin));
    if (location == null) {
      throw new InvalidDataException(
          "the metadata is damaged: the storage_data entry of the chunk at %s is missing",
          origin == null ? "[]" : origin);
    }
    if (location.transformed) {
      throw InvalidDataException.unsupported(
          "compressed or otherwise transformed chunks are unsupported");
    }
    StoredFile file = context.siblings().require(location.path);
    try {
      return new Item(file, ByteSource.of(file).slice(location.offset, location.length));
    } catch (InvalidDataException e) {
      throw FileReadException.of(file.path(), e).withTensorName(name);
    }
  }
}
