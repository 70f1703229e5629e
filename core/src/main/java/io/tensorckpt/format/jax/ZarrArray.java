package io.tensorckpt.format.jax;

import io.tensorckpt.codec.Encoder;
import io.tensorckpt.format.HeaderContext;
import io.tensorckpt.format.JsonValue;
import io.tensorckpt.format.pickle.NumpyType;
import io.tensorckpt.io.Crc;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.InlineSource;
import io.tensorckpt.source.stream.DecodedSource;
import io.tensorckpt.source.stream.Zstandard;
import io.tensorckpt.source.strided.ShardedSource;
import io.tensorckpt.source.strided.StridedSource;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.function.IntToLongFunction;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import java.util.stream.LongStream;
import org.jspecify.annotations.Nullable;

/** An array of Zarr 2 or 3, with the codecs that Orbax uses. */
final class ZarrArray {
  private static final int INDEX_ENTRY_BYTES = 2 * Long.BYTES;

  private final HeaderContext context;
  private final Map<String, ByteSource> store;
  private final String name;
  private final JsonValue settings;
  private final boolean storesEveryChunk;
  private final Shape shape;
  private final DType dtype;
  private final List<ShardedSource.Box> boxes = new ArrayList<>();

  /**
   * @param storesEveryChunk whether the checkpoint declares that chunks equal to the fill value
   *     were written too
   */
  ZarrArray(
      HeaderContext context,
      Map<String, ByteSource> store,
      String name,
      JsonValue settings,
      boolean storesEveryChunk) {
    this.context = context;
    this.store = store;
    this.name = name;
    this.settings = settings;
    // TensorStore omits a chunk only if it equals an explicit fill value. Orbax's Zarr 2 has none.
    this.storesEveryChunk = storesEveryChunk || settings.get("fill_value").isMissing();
    shape = Shape.of(settings.get("shape").integers());
    dtype = parseDtype(settings.get("data_type").or(settings.get("dtype")).text());
  }

  static DType parseDtype(String name) {
    DType dtype =
        name.matches("[<|][biufc]\\d+")
            ? NumpyType.parse(name).dtype()
            : DType.find(name).orElse(DType.STRING);
    // JAX pads each sub-byte element to a whole byte.
    if (dtype == DType.STRING || dtype.unitElements() != 1) {
      throw InvalidDataException.unsupported("the dtype '%.40s' is unsupported", name);
    }
    return dtype;
  }

  void addTensor() throws IOException {
    boolean isVersion3 = settings.get("zarr_format").integer(0) == 3;
    JsonValue grid = settings.get("chunk_grid").get("configuration");
    Shape chunk =
        Shape.of((isVersion3 ? grid.get("chunk_shape") : settings.get("chunks")).integers());
    List<JsonValue> codecs = settings.get("codecs").items();
    JsonValue sharding =
        codecs.size() == 1 && codecs.get(0).get("name").text().equals("sharding_indexed")
            ? codecs.get(0).get("configuration")
            : JsonValue.MISSING;
    boolean isCompressed =
        isVersion3
            ? usesZstd(sharding.isMissing() ? codecs : sharding.get("codecs").items())
            : usesZstd(settings);
    for (long[] index : listGridIndices(shape, chunk)) {
      ByteSource stored =
          store.get(
              name + "/" + (isVersion3 ? formatVersion3Key(index) : formatVersion2Key(index)));
      long[] origin = computeOrigin(index, chunk, new long[shape.rank()]);
      if (stored == null || sharding.isMissing()) {
        addChunk(origin, chunk, stored, isCompressed);
      } else {
        addShard(origin, chunk, stored, sharding, isCompressed);
      }
    }
    context
        .output()
        .addTensor(name, dtype, shape, ShardedSource.of(shape, dtype.unitBytes(), boxes));
  }

  private String formatVersion2Key(long[] index) {
    String separator = settings.get("dimension_separator").or(new JsonValue(".")).text();
    return index.length == 0 ? "0" : joinIndices(index, separator);
  }

  private String formatVersion3Key(long[] index) {
    JsonValue encoding = settings.get("chunk_key_encoding").get("configuration");
    String separator = encoding.get("separator").or(new JsonValue("/")).text();
    return index.length == 0 ? "c" : "c" + separator + joinIndices(index, separator);
  }

  private static String joinIndices(long[] index, String separator) {
    return Arrays.stream(index).mapToObj(Long::toString).collect(Collectors.joining(separator));
  }

  private static boolean usesZstd(JsonValue version2) {
    String compressor = version2.get("compressor").get("id").text();
    if (!compressor.matches("|zstd")
        || version2.get("filters").isSet()
        || version2.get("order").text().equals("F")) {
      throw InvalidDataException.unsupported(
          "the Zarr compressor '%.40s', the order or a filter is unsupported: expected zstd or none, in C order and without filters",
          compressor);
    }
    return !compressor.isEmpty();
  }

  private static boolean usesZstd(List<JsonValue> codecs) {
    String names =
        codecs.stream()
            .map(codec ->
                codec.get("name").text()
                    + codec.get("configuration").get("endian").text().replace("little", ""))
            .collect(Collectors.joining(" "));
    if (!names.matches("bytes( zstd)?")) {
      throw InvalidDataException.unsupported("Zarr's codecs '%.80s' are unsupported", names);
    }
    return names.endsWith("zstd");
  }

  private void addShard(
      long[] origin, Shape size, ByteSource shard, JsonValue sharding, boolean isCompressed)
      throws IOException {
    Shape chunk = Shape.of(sharding.get("chunk_shape").integers());
    List<long[]> cells = listGridIndices(size, chunk);
    boolean hasCrc = sharding.get("index_codecs").items().size() > 1;
    int length = cells.size() * INDEX_ENTRY_BYTES;
    int stored = length + (hasCrc ? Integer.BYTES : 0);
    ByteBuffer index =
        shard.read(
            context.session(),
            sharding.get("index_location").text().equals("start") ? 0 : shard.length() - stored,
            stored);
    if (hasCrc && Crc.CASTAGNOLI.compute(index.slice(0, length)) != index.getInt(length)) {
      throw new InvalidDataException(
          "%s is truncated or damaged: a shard's index fails its checksum",
          shard.getFirstFilePath());
    }
    for (long[] cell : cells) {
      long offset = index.getLong();
      long count = index.getLong();
      addChunk(
          computeOrigin(cell, chunk, origin),
          chunk,
          offset == -1 ? null : shard.slice(offset, count),
          isCompressed);
    }
  }

  /** A chunk at the edge is stored at full size, and is cropped to the array's bounds. */
  private void addChunk(
      long[] origin, Shape chunk, @Nullable ByteSource stored, boolean isCompressed) {
    long[] croppedDims =
        mapAxes(shape, axis -> Math.min(chunk.dim(axis), shape.dim(axis) - origin[axis]));
    Shape size = Shape.of(mapAxes(shape, axis -> Math.max(0, croppedDims[axis])));
    if (size.numel() == 0) {
      return;
    } else if (stored == null && storesEveryChunk) {
      throw new InvalidDataException(
          "the checkpoint is incomplete: the chunk at %s is missing", Arrays.toString(origin));
    }
    long length = dtype.byteCount(chunk.numel());
    ByteSource values =
        stored == null
            ? encodeFillValue()
            : isCompressed
                ? new DecodedSource(stored, Zstandard.FRAMES, length)
                : stored.slice(0, length);
    long[] strides = stored == null ? new long[origin.length] : chunk.strides();
    ByteSource cropped = StridedSource.of(values, dtype.unitBytes(), 0, size, strides);
    boxes.add(new ShardedSource.Box(Shape.of(origin), size, cropped));
    context.limits().checkTensorCount(boxes.size());
  }

  private ByteSource encodeFillValue() {
    JsonValue fill = settings.get("fill_value");
    ByteBuffer element = ByteBuffer.allocate(dtype.unitBytes());
    if (!fill.text().matches("|false|0(\\.0)?")) {
      double value =
          fill.text().equals("true")
              ? 1
              : fill.text().matches("NaN|-?Infinity")
                  ? Double.parseDouble(fill.text())
                  : fill.number("fill_value");
      new Encoder(dtype).encode(new double[] {value}, 0, 1, element);
    }
    return new InlineSource(element.array());
  }

  private List<long[]> listGridIndices(Shape extent, Shape cell) {
    if (cell.rank() != extent.rank() || (cell.numel() == 0 && extent.numel() > 0)) {
      throw new InvalidDataException(
          "the checkpoint is damaged: shape %s has chunks of %s", extent, cell);
    }
    if (extent.numel() == 0) {
      return List.of();
    }
    Shape counts = Shape.of(mapAxes(extent, axis -> (extent.dim(axis) - 1) / cell.dim(axis) + 1));
    context.limits().checkTensorCount(counts.numel());
    return LongStream.range(0, counts.numel())
        .mapToObj(n -> mapAxes(counts, axis -> n / counts.stride(axis) % counts.dim(axis)))
        .toList();
  }

  private static long[] computeOrigin(long[] cell, Shape size, long[] from) {
    return mapAxes(size, axis -> from[axis] + cell[axis] * size.dim(axis));
  }

  private static long[] mapAxes(Shape shape, IntToLongFunction value) {
    return IntStream.range(0, shape.rank()).mapToLong(value).toArray();
  }
}
