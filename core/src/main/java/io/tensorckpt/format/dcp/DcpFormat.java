package io.tensorckpt.format.dcp;

import io.tensorckpt.format.FileMetadata;
import io.tensorckpt.format.FormatReader;
import io.tensorckpt.format.HeaderContext;
import io.tensorckpt.format.Placement;
import io.tensorckpt.format.megatron.MegatronFileNames;
import io.tensorckpt.format.megatron.MegatronModel;
import io.tensorckpt.format.megatron.MegatronSettings;
import io.tensorckpt.format.pickle.PickleNode;
import io.tensorckpt.format.pickle.PickleSession;
import io.tensorckpt.format.pickle.PickleTraverser;
import io.tensorckpt.format.pickle.PickleValues;
import io.tensorckpt.format.pickle.TorchStorage;
import io.tensorckpt.format.pickle.TorchType;
import io.tensorckpt.format.pytorch.TorchZip;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.HeaderPrefixedSource;
import io.tensorckpt.source.strided.ShardedSource;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import java.io.IOException;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;

/**
 * PyTorch's distributed checkpoint. Tensor descriptors come from {@code .metadata} alone. Only the
 * items that are pickled objects are opened during planning.
 */
public final class DcpFormat extends FormatReader {

  private static final String DATA_EXTENSION = "distcp";
  private static final String MEGATRON_STATE_ITEM = "common_state/shard_0_1";

  private static final Pattern ROOT_CLASS =
      Pattern.compile(
          "(?s).{0,16}torch\\.distributed\\.(_shard\\.)?checkpoint\\.metadata.{1,8}Metadata");

  /** A hyperrectangle of a tensor, and the file that stores it. */
  private record StoredChunk(Shape origin, Shape size, ByteSource data, StoredFile file) {}

  public DcpFormat() {
    super("dcp", DATA_EXTENSION);
  }

  @Override
  public boolean mayReferenceOtherFiles(String fileName) {
    return fileName.endsWith(DcpFileNames.METADATA);
  }

  @Override
  public boolean matchesSignature(HeaderContext context) throws IOException {
    return isMetadata(context)
        || PathUtils.getExtension(context.file().path()).equals(DATA_EXTENSION);
  }

  private static boolean isMetadata(HeaderContext context) throws IOException {
    return PickleSession.startsWithPickle(context.readHeadText())
        && (context.file().name().equals(DcpFileNames.METADATA)
            || ROOT_CLASS.matcher(context.readHeadText()).lookingAt());
  }

  @Override
  public FileMetadata readHeader(HeaderContext context) throws IOException {
    try (PickleSession pickles = new PickleSession(context)) {
      if (isMetadata(context)) {
        addItems(context, pickles, readMetadata(context, pickles, context.file()));
      } else {
        rejectDataFile(context, pickles);
      }
    }
    return context.output().build();
  }

  private static PickleNode readMetadata(
      HeaderContext context, PickleSession pickles, StoredFile file) throws IOException {
    context.session().prefetch(file.toRange());
    return PickleNode.from(pickles.open(ByteSource.of(file)).readPickle());
  }

  /**
   * Rejects a data file that is loaded alone. One that {@code .metadata} does not reference remains
   * from an earlier save with more ranks, and is not an error.
   */
  private static void rejectDataFile(HeaderContext context, PickleSession pickles)
      throws IOException {
    StoredFile file = context.siblings().require(DcpFileNames.METADATA);
    try {
      if (!new StorageMap(readMetadata(context, pickles, file))
          .referencesFile(context.file().name())) {
        context
            .output()
            .addEntry("unused", "string", "the checkpoint's .metadata does not name this file");
        return;
      }
    } catch (IOException | InvalidDataException e) {
      throw FileReadException.of(file.path(), e);
    }
    throw InvalidDataException.invalidArgument(
        "this is one part of a distributed checkpoint; load its directory");
  }

  private static void addItems(HeaderContext context, PickleSession pickles, PickleNode metadata)
      throws IOException {
    StorageMap storage = new StorageMap(metadata);
    storage.addReferencedFiles(context);
    PickleNode items = PickleNode.from(metadata.get("state_dict_metadata"));
    Map<String, StorageMap.Item> objects = new LinkedHashMap<>();
    PickleTraverser traverser = new PickleTraverser(context, pickles);
    boolean isMegatron = false;
    for (int i = 0; i < items.entryCount(); i++) {
      String name = PickleValues.asString(items.key(i));
      PickleNode item = PickleNode.from(items.value(i));
      isMegatron |= MegatronModel.isLayerWeight(name);
      try {
        if (item.find("chunks") == null) {
          objects.put(name, storage.getItem(context, name, null));
          continue;
        }
      } catch (InvalidDataException e) {
        throw e.withTensorName(name);
      }
      addTensor(context, storage, name, item);
    }
    for (StorageMap.Item object : objects.values()) {
      object.archive().collectFileRanges(0, object.archive().length(), context.session());
    }
    for (Map.Entry<String, StorageMap.Item> object : objects.entrySet()) {
      StoredFile file = object.getValue().file();
      try {
        Object root = TorchZip.open(context, pickles, object.getValue().archive()).loadRoot();
        traverser.add(object.getKey(), root, file);
      } catch (IOException | InvalidDataException e) {
        throw FileReadException.of(file.path(), e);
      }
    }
    traverser.addGlobals();
    if (isMegatron) {
      StorageMap.Item state = objects.get(MEGATRON_STATE_ITEM);
      context
          .output()
          .setNameMapper(
              MegatronModel.readDistributed(context, () -> readMegatronArguments(context, state)));
    }
  }

  /** Reads {@code args} from {@code item}, which is a list of one state, or else from its file. */
  private static MegatronSettings readMegatronArguments(
      HeaderContext context, StorageMap.@Nullable Item item) throws IOException {
    StoredFile file =
        item == null
            ? context.siblings().find(MegatronFileNames.COMMON_STATE).orElse(null)
            : item.file();
    if (file == null) {
      return MegatronSettings.NONE;
    }
    try (PickleSession pickles = new PickleSession(context)) {
      Object root =
          TorchZip.open(context, pickles, item == null ? ByteSource.of(file) : item.archive())
              .loadRoot();
      return MegatronSettings.parseState(
          item == null ? root : PickleValues.getItem(PickleValues.asSequence(root), 0));
    } catch (IOException | InvalidDataException e) {
      throw FileReadException.of(file.path(), e);
    }
  }

  private static void addTensor(
      HeaderContext context, StorageMap storage, String name, PickleNode item) throws IOException {
    boolean isPerRank = DcpFileNames.isRankMetadata(context.file().name());
    DType dtype;
    List<StoredChunk> parts = new ArrayList<>();
    try {
      dtype = readDtype(PickleNode.from(item.get("properties")));
      for (Object chunk : PickleValues.asSequence(item.get("chunks"))) {
        parts.add(locateChunk(context, storage, name, dtype, PickleNode.from(chunk)));
      }
      if (!isPerRank) {
        parts = List.of(mergeChunks(context, dtype, PickleValues.asShape(item.get("size")), parts));
      }
    } catch (InvalidDataException e) {
      throw e.withTensorName(name);
    }
    for (StoredChunk part : parts) {
      Shape unpacked = TorchType.unpackShape(dtype, part.size);
      String uniqueName = context.output().makeUniqueName(name);
      context.output().addTensor(uniqueName, dtype, unpacked, part.data, part.file);
      if (isPerRank) {
        context
            .output()
            .setShardPlacement(
                uniqueName,
                new Placement.Box(name, PickleValues.asShape(item.get("size")), part.origin));
      }
    }
  }

  private static StoredChunk locateChunk(
      HeaderContext context, StorageMap storage, String name, DType dtype, PickleNode chunk)
      throws IOException {
    Shape origin = PickleValues.asShape(chunk.get("offsets"));
    Shape size = PickleValues.asShape(chunk.get("sizes"));
    if (size.numel() == 0) {
      return new StoredChunk(origin, size, context.bytes().slice(0, 0), context.file());
    }
    StorageMap.Item item = storage.getItem(context, name, origin);
    long length = TorchStorage.computeByteCount(dtype, size.numel());
    if (item.archive().length() == length) {
      throw InvalidDataException.unsupported("chunks stored as safetensors are unsupported");
    }
    ShardArchive opener =
        new ShardArchive(dtype, TorchType.unpackShape(dtype, size), item.file().path());
    return new StoredChunk(
        origin, size, new HeaderPrefixedSource(item.archive(), opener, length), item.file());
  }

  private static StoredChunk mergeChunks(
      HeaderContext context, DType dtype, Shape shape, List<StoredChunk> parts) {
    List<StoredChunk> nonEmptyChunks =
        parts.stream().filter(part -> part.size.numel() > 0).toList();
    List<ShardedSource.Box> boxes =
        nonEmptyChunks.stream()
            .map(part -> new ShardedSource.Box(part.origin, part.size, part.data))
            .toList();
    List<StoredFile> files = nonEmptyChunks.stream().map(StoredChunk::file).distinct().toList();
    return new StoredChunk(
        Shape.of(new long[shape.rank()]),
        shape,
        ShardedSource.of(shape, dtype.unitBytes(), boxes),
        files.size() == 1 ? files.get(0) : context.file());
  }

  /** Older versions of torch pickled the properties as attributes, newer ones as a tuple. */
  private static DType readDtype(PickleNode properties) {
    Object dtypeAttribute = properties.find("dtype");
    return TorchType.of(
        dtypeAttribute != null
            ? dtypeAttribute
            : PickleValues.getItem(PickleValues.asSequence(properties.state()), 0));
  }
}
