package io.tensorckpt.format.hdf5;

import io.tensorckpt.format.HeaderContext;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.InlineSource;
import io.tensorckpt.source.converted.ByteSwap;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.Map;

/** Traverses the groups of a file and adds each dataset as a tensor. */
record Hdf5Traverser(HeaderContext context, ByteSource file, Hdf5Parser parser) {
  private static final int INTEGER = 0;
  private static final int FLOAT = 1;
  private static final int STRING = 3;
  private static final int OPAQUE = 5;
  private static final int ENUM = 8;
  private static final int VARIABLE_LENGTH = 9;
  private static final int COMPACT = 0;
  private static final int CONTIGUOUS = 1;

  void visit(String path, long address, int depth) throws IOException {
    context.limits().checkDepth(depth);
    Map<Integer, ByteBuffer> messages = parser.readMessages(address);
    if (messages == null || messages.containsKey(Hdf5Parser.LINK_INFO)) {
      throw InvalidDataException.unsupported(
          "HDF5's hard links and new-style groups are unsupported");
    }
    ByteBuffer group = messages.get(Hdf5Parser.SYMBOL_TABLE);
    ByteBuffer dataspace = messages.get(Hdf5Parser.DATASPACE);
    ByteBuffer type = messages.get(Hdf5Parser.DATATYPE);
    ByteBuffer layout = messages.get(Hdf5Parser.LAYOUT);
    if (group != null) {
      for (Map.Entry<String, Long> member : parser.readGroupMembers(group).entrySet()) {
        visit((path.isEmpty() ? "" : path + "/") + member.getKey(), member.getValue(), depth + 1);
      }
    } else if (dataspace != null && type != null && layout != null) {
      try {
        addDataset(path, dataspace, type, layout);
      } catch (InvalidDataException e) {
        throw e.withTensorName(path);
      }
    } else if (type == null || dataspace != null || layout != null) {
      throw new InvalidDataException(
          "the file is damaged: '%s' is neither a group nor a dataset", path);
    }
  }

  private void addDataset(String name, ByteBuffer dataspace, ByteBuffer type, ByteBuffer layout) {
    int typeClass = type.get(0) & 0x0F;
    if (typeClass == STRING || typeClass == VARIABLE_LENGTH) {
      context.output().addEntry(name, "string", "a dataset of text");
      return;
    }
    DType dtype = parseDtype(typeClass, type);
    long[] dims = new long[Shape.checkRank(dataspace.get(1))];
    dataspace.position(dataspace.get(0) == 1 ? 8 : 4).asLongBuffer().get(dims);
    Shape shape = Shape.of(dims);
    long length = dtype.byteCount(shape.numel());
    int storage = layout.get(1);
    if (layout.get(0) != 3 || (storage != COMPACT && storage != CONTIGUOUS)) {
      throw InvalidDataException.unsupported("a chunked or compressed HDF5 dataset is unsupported");
    }
    if (storage == CONTIGUOUS
        && length > 0
        && (layout.getLong(2) == 0 || layout.getLong(10) == 0)) {
      throw new InvalidDataException("the file is damaged: the dataset's address or size is zero");
    }
    ByteSource data =
        storage == COMPACT
            ? new InlineSource(toByteArray(layout)).slice(4, length)
            : file.slice(length == 0 ? 0 : layout.getLong(2), length);
    boolean isBigEndian = typeClass <= FLOAT && (type.get(1) & 1) != 0;
    context
        .output()
        .addTensor(name, dtype, shape, isBigEndian ? ByteSwap.of(data, dtype.unitBytes()) : data);
  }

  private static byte[] toByteArray(ByteBuffer message) {
    byte[] bytes = new byte[message.limit()];
    message.get(0, bytes);
    return bytes;
  }

  private static DType parseDtype(int typeClass, ByteBuffer type) {
    long bits = Byte.SIZE * (long) type.getInt(4);
    String name =
        switch (typeClass) {
          case INTEGER -> ((type.get(1) & 8) != 0 ? "int" : "uint") + bits;
          // The exponent width distinguishes bfloat16 from float16.
          case FLOAT -> bits == 16 && type.get(13) == 8 ? "bfloat16" : "float" + bits;
          // HDF5 has no bfloat16 or boolean, so Keras uses an opaque type and h5py uses an enum.
          case OPAQUE -> bits == 16 ? "bfloat16" : "";
          case ENUM ->
              bits == 8
                      && new String(toByteArray(type), StandardCharsets.ISO_8859_1)
                          .contains("FALSE")
                  ? "bool"
                  : "";
          default -> "";
        };
    return DType.find(name)
        .orElseThrow(() ->
            InvalidDataException.unsupported(
                "HDF5's type of class %d and %d bits is unsupported", typeClass, bits));
  }
}
