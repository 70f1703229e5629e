package io.tensorckpt.format.jax;

import io.tensorckpt.format.FileMetadata;
import io.tensorckpt.format.FormatReader;
import io.tensorckpt.format.HeaderContext;
import io.tensorckpt.format.JsonValue;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.IOException;
import java.util.HashMap;
import java.util.Map;
import java.util.regex.Pattern;
import java.util.stream.Collectors;

/** An Orbax directory: a tree of keys in {@code _METADATA}, and a Zarr array for each leaf. */
public final class OrbaxFormat extends FormatReader {
  private static final String METADATA_FILE = "_METADATA";

  /** The file in which old versions stored small arrays, in Flax's format. */
  private static final String AGGREGATE_FILE = "checkpoint";

  private static final Pattern ARRAY_TYPE = Pattern.compile("(?i).*array.*|scalar");

  public OrbaxFormat() {
    super("orbax");
  }

  @Override
  public boolean mayReferenceOtherFiles(String fileName) {
    return fileName.equals(METADATA_FILE);
  }

  @Override
  public boolean matchesSignature(HeaderContext context) throws IOException {
    return mayReferenceOtherFiles(context.file().name())
        && context.readHeadText().stripLeading().startsWith("{");
  }

  @Override
  public FileMetadata readHeader(HeaderContext context) throws IOException {
    Map<String, StoredFile> files = context.siblings().listFiles(true);
    files.values().forEach(context.output()::addReferencedFile);
    JsonValue metadata = parseJson(context, context.bytes(), context.file().path());
    Map<String, ByteSource> store = new HashMap<>();
    if (metadata.get("use_ocdbt").isSet() || files.containsKey(OcdbtStore.MANIFEST)) {
      store = OcdbtStore.read(context, files);
    } else {
      for (Map.Entry<String, StoredFile> file : files.entrySet()) {
        store.put(file.getKey(), ByteSource.of(file.getValue()));
      }
    }
    if (files.containsKey(AGGREGATE_FILE)) {
      StoredFile aggregate = files.get(AGGREGATE_FILE);
      try {
        FlaxTraverser.addTensors(context, aggregate);
      } catch (IOException | InvalidDataException e) {
        throw FileReadException.of(aggregate.path(), e);
      }
    }
    boolean storesEveryChunk = metadata.get("store_array_data_equal_to_fill_value").isSet();
    for (JsonValue leaf : metadata.get("tree_metadata").fields().values()) {
      String name =
          leaf.get("key_metadata").items().stream()
              .map(key -> key.get("key").text())
              .collect(Collectors.joining("."));
      JsonValue value = leaf.get("value_metadata");
      ByteSource settings = store.getOrDefault(name + "/.zarray", store.get(name + "/zarr.json"));
      try {
        if (settings != null) {
          JsonValue array = parseJson(context, settings, settings.getFirstFilePath());
          new ZarrArray(context, store, name, array, storesEveryChunk).addTensor();
        } else if (ARRAY_TYPE.matcher(value.get("value_type").text()).matches()
            && !(value.get("skip_deserialize").isSet() && files.containsKey(AGGREGATE_FILE))) {
          throw new InvalidDataException("the checkpoint is incomplete: the array is missing");
        }
      } catch (InvalidDataException e) {
        throw e.withTensorName(name);
      }
    }
    return context.output().build();
  }

  private static JsonValue parseJson(HeaderContext context, ByteSource json, String description)
      throws IOException {
    context.limits().checkHeaderBytes(json.length());
    return JsonValue.parse(context.openInput(json), description);
  }
}
