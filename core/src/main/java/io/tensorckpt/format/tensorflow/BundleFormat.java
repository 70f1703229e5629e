package io.tensorckpt.format.tensorflow;

import io.tensorckpt.format.FileMetadata;
import io.tensorckpt.format.FormatReader;
import io.tensorckpt.format.HeaderContext;
import io.tensorckpt.format.TypeCodes;
import io.tensorckpt.io.Crc;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.ChecksummedSource;
import io.tensorckpt.source.ConcatenatedSource;
import io.tensorckpt.source.InlineSource;
import io.tensorckpt.source.strided.ShardedSource;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.tensor.Tensor;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** TensorFlow's checkpoint, and the variables of a SavedModel: an index and its data files. */
public final class BundleFormat extends FormatReader {
  public static final String INDEX = ".index";

  private static final Pattern DATA = Pattern.compile("(?s)(.*)\\.data-\\d{5}-of-\\d{5}");
  private static final Pattern GRAPH =
      Pattern.compile("(saved_model|keras_metadata|fingerprint)\\.pb");
  private static final String VALUE_SUFFIX = "/.ATTRIBUTES/VARIABLE_VALUE";
  private static final String OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH";
  private static final TypeCodes DTYPES =
      new TypeCodes(
          "TensorFlow",
          "- float32 float64 int32 uint8 int16 int8 string complex64 int64 bool int8 uint8 int32"
              + " bfloat16 int16 uint16 uint16 complex128 float16 - - uint32 uint64 float8_e5m2"
              + " float8_e4m3fn");

  public BundleFormat() {
    super("tensorflow");
  }

  @Override
  public boolean mayReferenceOtherFiles(String fileName) {
    return fileName.endsWith(INDEX);
  }

  @Override
  public boolean matchesSignature(HeaderContext context) throws IOException {
    String name = context.file().name();
    if (!mayReferenceOtherFiles(name)) {
      return DATA.matcher(name).matches() || GRAPH.matcher(name).matches();
    }
    long length = context.file().length();
    String data = getPrefix(name) + ".data-";
    return (length >= SortedTable.FOOTER_BYTES
            && context.bytes().read(context.session(), length - Long.BYTES, Long.BYTES).getLong()
                == SortedTable.MAGIC)
        || context.siblings().listFiles(false).keySet().stream()
            .anyMatch(other -> other.startsWith(data));
  }

  private static String getPrefix(String index) {
    return index.substring(0, index.length() - INDEX.length());
  }

  @Override
  public FileMetadata readHeader(HeaderContext context) throws IOException {
    Matcher data = DATA.matcher(context.file().name());
    if (data.matches()) {
      context.siblings().require(data.group(1) + INDEX);
      context.output().markSkipped("this is one part of a TensorFlow checkpoint");
      throw InvalidDataException.invalidArgument(
          "this is one part of a TensorFlow checkpoint; load %s", data.group(1) + INDEX);
    } else if (!mayReferenceOtherFiles(context.file().name())) {
      context.output().markSkipped("this is a SavedModel's graph, whose weights are in variables/");
      return context.output().build();
    }
    context.limits().checkHeaderBytes(context.file().length());
    String prefix = getPrefix(context.file().name());
    // Reference the data files first, so that they are not reported separately if the index is
    // corrupt.
    for (StoredFile file : context.siblings().listFiles(false).values()) {
      if (file.name().startsWith(prefix + ".data-") && DATA.matcher(file.name()).matches()) {
        context.output().addReferencedFile(file);
      }
    }
    Map<String, byte[]> table =
        SortedTable.read(
            context.bytes().toArray(context.session(), 0, Math.toIntExact(context.file().length())),
            context.limits());
    BundleEntry header = readEntry(table, "", context);
    if (header.isBigEndian) {
      throw InvalidDataException.unsupported("a big-endian bundle is unsupported");
    }
    Bundle bundle = new Bundle(context, table, prefix, header.type);
    for (String key : table.keySet()) {
      String name = new String(key.getBytes(StandardCharsets.ISO_8859_1), StandardCharsets.UTF_8);
      if (!key.isEmpty() && key.charAt(0) != 0 && !key.equals(OBJECT_GRAPH)) {
        try {
          bundle.addEntry(
              key,
              name.endsWith(VALUE_SUFFIX)
                  ? name.substring(0, name.length() - VALUE_SUFFIX.length())
                  : name);
        } catch (InvalidDataException e) {
          throw e.withTensorName(name);
        }
      }
    }
    return context.output().build();
  }

  private static BundleEntry readEntry(Map<String, byte[]> table, String key, HeaderContext context)
      throws IOException {
    byte[] encoded = table.get(key);
    if (encoded == null) {
      throw new InvalidDataException("the index is damaged: its header or a slice is missing");
    }
    return new BundleEntry(encoded, context.session());
  }

  private record Bundle(
      HeaderContext context, Map<String, byte[]> table, String prefix, long shardCount) {
    void addEntry(String key, String name) throws IOException {
      BundleEntry entry = readEntry(table, key, context);
      DType dtype = DTYPES.find(entry.type);
      if (dtype == null) {
        // An iterator's or a table's opaque state.
        context
            .output()
            .addEntry(name, "bytes", entry.size + " bytes of TensorFlow's type " + entry.type);
        context.output().addOpaqueValue(name, InlineSource.of(entry.crc));
      } else if (entry.slices.isEmpty()) {
        context
            .output()
            .addTensor(
                context.output().makeUniqueName(name),
                dtype,
                entry.shape,
                locateValues(entry, dtype),
                requireDataFile(entry));
      } else {
        context
            .output()
            .addTensor(
                context.output().makeUniqueName(name),
                dtype,
                entry.shape,
                mergeSlices(key, entry, dtype));
      }
    }

    private ByteSource mergeSlices(String key, BundleEntry entry, DType dtype) throws IOException {
      List<ShardedSource.Box> boxes = new ArrayList<>();
      for (BundleEntry.Slice slice : entry.slices) {
        BundleEntry part = readEntry(table, slice.encodeKey(key), context);
        ByteSource values = locateValues(part, dtype);
        Tensor.checkLength(dtype, part.shape, values.length());
        boxes.add(new ShardedSource.Box(Shape.of(slice.starts()), part.shape, values));
      }
      if (dtype == DType.STRING) {
        return ConcatenatedSource.of(boxes.stream().map(ShardedSource.Box::data).toList());
      }
      return ShardedSource.of(entry.shape, dtype.unitBytes(), boxes);
    }

    private StoredFile requireDataFile(BundleEntry entry) throws IOException {
      return context
          .siblings()
          .require(
              String.format(Locale.ROOT, "%s.data-%05d-of-%05d", prefix, entry.shard, shardCount));
    }

    private ByteSource locateValues(BundleEntry entry, DType dtype) throws IOException {
      StoredFile file = requireDataFile(entry);
      try {
        ByteSource stored = ByteSource.of(file).slice(entry.offset, entry.size);
        return dtype == DType.STRING
            ? StringsCodec.of(stored, entry.shape, entry.crc, context.session())
            : new ChecksummedSource(stored, Crc.CASTAGNOLI, entry.crc, null);
      } catch (InvalidDataException e) {
        throw FileReadException.of(file.path(), e);
      }
    }
  }
}
