package io.tensorckpt.format.paddle;

import io.tensorckpt.format.protobuf.ProtobufCursor;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.ByteSourceInputStream;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import java.io.EOFException;
import java.io.IOException;
import java.util.function.Function;
import java.util.stream.LongStream;

/** One stored tensor: a version, sequence offsets, a version, a TensorDesc, then the elements. */
record LodTensor(DType dtype, Shape shape, ByteSource data) {
  private static final int MAX_LEVELS = 64;
  private static final int MAX_DESCRIPTION_BYTES = 1024;
  private static final int FIRST_DESCRIPTION_BYTE = PaddleTypes.TENSOR_ELEMENT << 3;

  /** Returns whether the available input matches the start of a tensor. */
  static boolean startsAt(ByteSourceInputStream in) throws IOException {
    try {
      skipOffsets(in);
      readDescriptionLength(in);
    } catch (InvalidDataException e) {
      return false;
    }
    return in.remaining() == 0 || in.readUnsignedByte() == FIRST_DESCRIPTION_BYTE;
  }

  /**
   * Returns whether the input is a SelectedRows, which has row indices and a height instead of
   * offsets.
   */
  static boolean isSelectedRows(ByteSourceInputStream in) throws IOException {
    try {
      requireVersion(in);
      long rows = in.readLong();
      if (rows < 0 || rows >= in.remaining() / Long.BYTES) {
        return false;
      }
      in.seek(in.position() + (rows + 1) * Long.BYTES);
      readDescriptionLength(in);
      return in.readUnsignedByte() == FIRST_DESCRIPTION_BYTE;
    } catch (InvalidDataException | EOFException e) {
      return false;
    }
  }

  static LodTensor read(
      ByteSourceInputStream in, Function<ByteSource, ByteSourceInputStream> inputFactory)
      throws IOException {
    skipOffsets(in);
    ProtobufCursor description =
        ProtobufCursor.of(inputFactory.apply(in.readSlice(readDescriptionLength(in))));
    long typeCode = -1;
    LongStream.Builder dims = LongStream.builder();
    while (description.next()) {
      if (description.getFieldNumber() == PaddleTypes.TENSOR_ELEMENT) {
        typeCode = description.getVarint();
      } else if (description.getFieldNumber() == PaddleTypes.TENSOR_DIMS) {
        description.forEachVarint(dims);
      }
    }
    DType dtype = PaddleTypes.parseDtype(typeCode);
    Shape shape = Shape.of(dims.build().toArray());
    return new LodTensor(dtype, shape, in.readSlice(dtype.byteCount(shape.numel())));
  }

  private static void skipOffsets(ByteSourceInputStream in) throws IOException {
    requireVersion(in);
    long levels = in.readLong();
    checkHeader(levels >= 0 && levels <= MAX_LEVELS, in);
    for (int level = 0; level < levels; level++) {
      long bytes = in.readLong();
      checkHeader(bytes >= 0 && bytes % Long.BYTES == 0, in);
      in.seek(in.position() + bytes);
    }
  }

  private static int readDescriptionLength(ByteSourceInputStream in) throws IOException {
    requireVersion(in);
    int length = in.readInt();
    checkHeader(length > 0 && length <= MAX_DESCRIPTION_BYTES, in);
    return length;
  }

  private static void requireVersion(ByteSourceInputStream in) throws IOException {
    checkHeader(in.readInt() == 0, in);
  }

  private static void checkHeader(boolean condition, ByteSourceInputStream in) {
    if (!condition) {
      throw new InvalidDataException(
          "the file is damaged: there is no valid tensor header near byte %d", in.position());
    }
  }
}
