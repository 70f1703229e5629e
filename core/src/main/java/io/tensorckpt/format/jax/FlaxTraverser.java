package io.tensorckpt.format.jax;

import io.tensorckpt.format.HeaderContext;
import io.tensorckpt.format.pickle.UnnamedTensor;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.ByteSourceInputStream;
import io.tensorckpt.source.ConcatenatedSource;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import java.io.EOFException;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.stream.LongStream;
import org.jspecify.annotations.Nullable;
import org.msgpack.core.ExtensionTypeHeader;
import org.msgpack.core.MessageInsufficientBufferException;
import org.msgpack.core.MessagePack;
import org.msgpack.core.MessagePackException;
import org.msgpack.core.MessageUnpacker;
import org.msgpack.core.buffer.InputStreamBufferInput;
import org.msgpack.value.ValueType;

/** Traverses Flax's MessagePack tree and skips the array data. */
final class FlaxTraverser {
  private static final int ARRAY = 1;
  private static final int SCALAR = 3;
  private static final int BUFFER_BYTES = 512;
  private static final int MAX_TEXT_BYTES = 1 << 20;
  private static final String CHUNKED = "__msgpack_chunked_array__";

  private final HeaderContext context;
  private final StoredFile file;
  private final ByteSourceInputStream in;
  private final InputStreamBufferInput buffers;
  private final MessageUnpacker unpacker;

  /** The file offset at which the unpacker's byte count was last reset. */
  private long baseOffset;

  private FlaxTraverser(HeaderContext context, StoredFile file) {
    this.context = context;
    this.file = file;
    in = context.openInput(ByteSource.of(file));
    buffers = new InputStreamBufferInput(in, BUFFER_BYTES);
    unpacker = MessagePack.newDefaultUnpacker(buffers);
  }

  static void addTensors(HeaderContext context, StoredFile file) throws IOException {
    try {
      FlaxTraverser traverser = new FlaxTraverser(context, file);
      traverser.visit("", 1);
      if (traverser.position() != file.length()) {
        throw new InvalidDataException(
            "the file is damaged: its tree ends at offset %d, but it has %d bytes",
            traverser.position(), file.length());
      }
    } catch (MessageInsufficientBufferException e) {
      throw new EOFException();
    } catch (MessagePackException e) {
      throw new InvalidDataException("the file is damaged: it is not valid MessagePack");
    }
  }

  private long position() {
    return baseOffset + unpacker.getTotalReadBytes();
  }

  private ByteSource takeSlice(long count) throws IOException {
    long from = position();
    ByteSource slice = ByteSource.of(file).slice(from, count);
    in.seek(from + count);
    unpacker.reset(buffers);
    baseOffset = from + count;
    return slice;
  }

  private void visit(String path, int depth) throws IOException {
    context.limits().checkDepth(depth);

    ValueType type = unpacker.getNextFormat().getValueType();
    switch (type) {
      case MAP, ARRAY -> {
        int count =
            type == ValueType.MAP ? unpacker.unpackMapHeader() : unpacker.unpackArrayHeader();
        for (int i = 0; i < count; i++) {
          String key = type == ValueType.MAP ? readScalar() : Integer.toString(i);
          if (i == 0 && key.equals(CHUNKED)) {
            addTensors(path, readChunkedArray(path, count));
            return;
          }
          visit(path.isEmpty() ? key : path + "." + key, depth + 1);
        }
      }
      case EXTENSION -> addTensors(path, readArray(path));
      case BINARY -> {
        ByteSource content = takeSlice(unpacker.unpackBinaryHeader());
        context.output().addEntry(path, "bytes", content.length() + " bytes");
        context.output().addOpaqueValue(path, content);
      }
      default ->
          context
              .output()
              .addEntry(
                  path,
                  type == ValueType.INTEGER ? "int" : type.name().toLowerCase(Locale.ROOT),
                  readScalar());
    }
  }

  private void addTensors(String path, @Nullable UnnamedTensor array) {
    if (array != null) {
      array.addTo(context, path, file);
    }
  }

  private String readScalar() throws IOException {
    ValueType type = unpacker.getNextFormat().getValueType();
    if (type == ValueType.STRING) {
      int length = unpacker.unpackRawStringHeader();
      return length > MAX_TEXT_BYTES
          ? takeSlice(length).length() + " bytes"
          : new String(unpacker.readPayload(length), StandardCharsets.UTF_8);
    } else if (type.isNumberType() || type.isBooleanType() || type.isNilType()) {
      return unpacker.unpackValue().toString();
    }
    throw new InvalidDataException(
        "the file is damaged: expected a scalar key or dtype, found %s", type);
  }

  /** Returns null for an extension that is not an array, such as a Python complex. */
  private @Nullable UnnamedTensor readArray(String path) throws IOException {
    ExtensionTypeHeader header = unpacker.unpackExtensionTypeHeader();
    if (header.getType() != ARRAY && header.getType() != SCALAR) {
      context.output().addOpaqueValue(path, takeSlice(header.getLength()));
      return null;
    }
    unpacker.unpackArrayHeader();
    long[] dims = new long[Shape.checkRank(unpacker.unpackArrayHeader())];
    for (int axis = 0; axis < dims.length; axis++) {
      dims[axis] = unpacker.unpackLong();
    }
    String dtype = readScalar();
    return new UnnamedTensor(
        ZarrArray.parseDtype(dtype), Shape.of(dims), takeSlice(unpacker.unpackBinaryHeader()));
  }

  /**
   * Reads an array larger than 1 GiB: a marker, a shape and flat chunks. The last two are maps
   * keyed by index.
   */
  private UnnamedTensor readChunkedArray(String path, int entryCount) throws IOException {
    unpacker.unpackBoolean();
    LongStream.Builder dims = LongStream.builder();
    List<UnnamedTensor> chunks = new ArrayList<>();
    for (int entry = 1; entry < entryCount; entry++) {
      boolean isShape = readScalar().equals("shape");
      for (int i = 0, count = unpacker.unpackMapHeader(); i < count; i++) {
        boolean isInOrder = readScalar().equals(Integer.toString(i));
        UnnamedTensor chunk = isShape ? null : readArray(path);
        if (!isInOrder || (chunk == null && !isShape)) {
          throw new InvalidDataException("the file is damaged: an array's chunks are out of order");
        } else if (chunk == null) {
          dims.add(unpacker.unpackLong());
        } else {
          chunks.add(chunk);
        }
      }
    }
    if (chunks.isEmpty()) {
      throw new InvalidDataException("the file is damaged: a chunked array has no chunks");
    }
    return new UnnamedTensor(
        chunks.get(0).dtype(),
        Shape.of(dims.build().toArray()),
        ConcatenatedSource.of(chunks.stream().map(UnnamedTensor::data).toList()));
  }
}
