package io.tensorckpt.format.tensorflow;

import com.google.protobuf.CodedInputStream;
import com.google.protobuf.CodedOutputStream;
import com.google.protobuf.InvalidProtocolBufferException;
import io.tensorckpt.io.Crc;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.ByteSourceInputStream;
import io.tensorckpt.source.stream.Codec;
import io.tensorckpt.source.stream.DecodedSource;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import java.io.ByteArrayInputStream;
import java.io.EOFException;
import java.io.IOException;
import java.io.InputStream;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;

/** Decodes a bundle's string tensor: all lengths, a checksum of the lengths, then all bytes. */
record StringsCodec(int count, int crc) implements Codec {
  private static final int MAX_BYTES = 256 << 20;

  static ByteSource of(ByteSource stored, Shape shape, int crc, ReadSession session)
      throws IOException {
    if (stored.length() > MAX_BYTES || shape.numel() > stored.length()) {
      throw InvalidDataException.limitExceeded(
          "a tensor of %d strings has %d bytes: expected at least one byte per string and at most %d",
          shape.numel(), stored.length(), MAX_BYTES);
    }
    StringsCodec codec = new StringsCodec((int) shape.numel(), crc);
    int[] lengths =
        codec.readLengths(
            CodedInputStream.newInstance(new ByteSourceInputStream(session, stored)),
            stored.length());
    return new DecodedSource(
        stored,
        codec,
        Arrays.stream(lengths).asLongStream().sum() + (long) Integer.BYTES * lengths.length);
  }

  private int[] readLengths(CodedInputStream in, long storedBytes) throws IOException {
    int[] lengths = new int[count];
    long requiredBytes = Integer.BYTES;
    try {
      for (int i = 0; i < count; i++) {
        lengths[i] = in.readRawVarint32();
        requiredBytes +=
            Integer.toUnsignedLong(lengths[i])
                + CodedOutputStream.computeUInt32SizeNoTag(lengths[i]);
      }
    } catch (InvalidProtocolBufferException e) {
      throw new EOFException();
    }
    if (requiredBytes != storedBytes) {
      throw new InvalidDataException(
          "the file is damaged: its string lengths require %d bytes, but %d are stored",
          requiredBytes, storedBytes);
    }
    return lengths;
  }

  @Override
  public InputStream decode(ByteSourceInputStream stored) throws IOException {
    byte[] storedData = stored.readAllBytes();
    CodedInputStream in = CodedInputStream.newInstance(storedData);
    int[] lengths = readLengths(in, storedData.length);
    int position = in.getTotalBytesRead();
    ByteBuffer decoded =
        ByteBuffer.allocate(Integer.BYTES * count + storedData.length - position)
            .order(ByteOrder.LITTLE_ENDIAN);
    // The checksum covers the lengths as 32-bit integers.
    Arrays.stream(lengths).forEach(decoded::putInt);
    if (Crc.CASTAGNOLI.compute(
            decoded.put(storedData, position, storedData.length - position).flip())
        != crc) {
      throw new InvalidDataException("the file is damaged: its values fail their checksum");
    }
    decoded.clear();
    position += Integer.BYTES;
    for (int length : lengths) {
      decoded.putInt(length).put(storedData, position, length);
      position += length;
    }
    return new ByteArrayInputStream(decoded.array(), 0, decoded.position());
  }
}
