package io.tensorckpt.format.onnx;

import io.tensorckpt.format.protobuf.ProtobufCursor;
import io.tensorckpt.source.ByteSourceInputStream;
import io.tensorckpt.source.stream.BatchInputStream;
import io.tensorckpt.source.stream.Codec;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import java.io.IOException;
import java.io.InputStream;
import java.nio.ByteBuffer;

/** Decodes a message's repeated field, packed or not and in any number of runs, into raw bytes. */
record FieldCodec(int field, DType dtype, Shape shape) implements Codec {
  private static final int BATCH_BYTES = 4 << 10;

  /** Returns false for dtypes that are stored as varints, whose low bytes hold the bit pattern. */
  static boolean isFixedWidth(DType dtype) {
    return dtype.getComponentType() == DType.FLOAT32 || dtype.getComponentType() == DType.FLOAT64;
  }

  static InvalidDataException createCountMismatchException(DType dtype, Shape shape) {
    return new InvalidDataException(
        "the file is damaged: the count of values does not fit %s of shape %s", dtype, shape);
  }

  @Override
  public InputStream decode(ByteSourceInputStream stored) throws IOException {
    return new DecodingInput(this, ProtobufCursor.of(stored));
  }

  private static final class DecodingInput extends BatchInputStream {
    private final FieldCodec codec;
    private final ProtobufCursor message;
    private final boolean isString;
    private final boolean isVarint;
    private final int width;
    private long remainingBytes;
    private boolean inRun;

    /** The accumulated bits of a varint that continues in the next batch. */
    private long partialVarint;

    private int partialBits;

    DecodingInput(FieldCodec codec, ProtobufCursor message) {
      super(BATCH_BYTES + 2 * Long.BYTES);
      this.codec = codec;
      this.message = message;
      this.isString = codec.dtype == DType.STRING;
      this.isVarint = !isString && !isFixedWidth(codec.dtype);
      this.width = codec.dtype.unitBytes();
      this.remainingBytes = codec.dtype.byteCount(codec.shape.numel());
    }

    @Override
    protected void decodeNextBatch(ByteBuffer output) throws IOException {
      boolean hasMore = true;
      while (hasMore && output.position() < BATCH_BYTES) {
        hasMore = decodeNext(output);
      }
      remainingBytes -= output.position();
      if (!isString && (hasMore ? remainingBytes < 0 : remainingBytes != 0)) {
        throw createCountMismatchException(codec.dtype, codec.shape);
      }
    }

    private boolean decodeNext(ByteBuffer output) throws IOException {
      if (inRun && message.hasRemaining()) {
        if (isVarint) {
          decodePackedVarints(message.read((BATCH_BYTES - output.position()) / width + 1), output);
        } else {
          output.put(message.read(BATCH_BYTES - output.position()));
        }
        return true;
      }
      if (partialBits > 0) {
        throw createCountMismatchException(codec.dtype, codec.shape);
      }
      inRun = false;
      if (!message.next()) {
        return false;
      }
      if (message.getFieldNumber() == codec.field) {
        inRun = !message.isVarint();
        if (isString) {
          output.putInt(Math.toIntExact(message.valueLength()));
        } else if (isVarint && !message.isDelimited()) {
          putElement(output, message.getVarint());
        }
      }
      return true;
    }

    /** Decodes at most one value per byte. Calling protobuf's decoder per value is much slower. */
    private void decodePackedVarints(byte[] packed, ByteBuffer output) {
      long value = partialVarint;
      int bits = partialBits;
      int position = output.position();
      for (byte next : packed) {
        value |= (next & 0x7FL) << bits;
        bits += 7;
        if (next >= 0) {
          output.putLong(position, value);
          position += width;
          value = 0;
          bits = 0;
        } else if (bits >= Long.SIZE) {
          throw new InvalidDataException("the file is damaged: a varint is longer than 10 bytes");
        }
      }
      output.position(position);
      partialVarint = value;
      partialBits = bits;
    }

    private void putElement(ByteBuffer output, long value) {
      int position = output.position();
      output.putLong(position, value).position(position + width);
    }
  }
}
