package io.tensorckpt.io;

import io.tensorckpt.tensor.InvalidDataException;
import java.io.EOFException;
import java.io.IOException;
import java.io.InputStream;
import java.nio.ByteBuffer;
import java.util.Objects;
import org.jspecify.annotations.Nullable;

/**
 * The decoded bytes of a gzip file or a deflated zip member. It seeks through the stream's {@link
 * SeekIndex}, and verifies each CRC when it reaches the end of the bytes that the CRC covers.
 */
final class InflatingStream extends InputStream implements DecodedReader {
  private static final int GZIP_MAGIC = 0x088B1F;
  private static final int HAS_HEADER_CRC = 2;
  private static final int HAS_EXTRA = 4;
  private static final int HAS_NAME = 8;
  private static final int HAS_COMMENT = 16;

  /** More than the length of a chunk, so that a longer seek stops once within this distance. */
  private static final int NEAR_TARGET_BYTES = 128 << 10;

  private static final ByteBuffer EMPTY = ByteBuffer.allocate(0);

  private final ArchiveMember member;
  private final SeekIndex index;
  private final BitInput input;
  private final DeflateDecoder decoder;
  private ByteBuffer chunk = EMPTY;
  private long chunkEnd;
  private long memberStart;
  private int crc;

  /** False before the first read and after a failure, when the decoder's state is undefined. */
  private boolean isValid;

  private boolean isAtEnd;

  InflatingStream(ReadSession session, ArchiveMember member) {
    this.member = member;
    index = SeekIndex.getOrCreate(Objects.requireNonNull(member.streamId()));
    input = new BitInput(session, member.range());
    decoder = new DeflateDecoder(input);
  }

  @Override
  public void readFully(long position, ByteBuffer destination, long length) throws IOException {
    long cachedBytes = index.getDecodedLength() == length ? readCached(position, destination) : 0;
    if (cachedBytes > 0 && !destination.hasRemaining()) {
      return;
    }
    seek(position + cachedBytes);
    while (destination.hasRemaining()) {
      if (!fillChunk()) {
        throw new EOFException();
      }
      int count = Math.min(destination.remaining(), chunk.remaining());
      destination.put(chunk.array(), chunk.arrayOffset() + chunk.position(), count);
      chunk.position(chunk.position() + count);
    }
    if (getPosition() == length && fillChunk()) {
      throw new InvalidDataException(
          "the file is damaged: data expands beyond its stated size of %d bytes", length);
    }
  }

  /** Copies the leading bytes that are cached, and returns their count. */
  private int readCached(long position, ByteBuffer destination) {
    int start = destination.position();
    for (long offset = position; destination.hasRemaining(); ) {
      byte[] block = DecodedBlockCache.findBlock(member, offset / DecodedBlockCache.BLOCK_BYTES);
      if (block == null) {
        break;
      }
      int from = (int) (offset % DecodedBlockCache.BLOCK_BYTES);
      int count = Math.min(destination.remaining(), block.length - from);
      destination.put(block, from, count);
      offset += count;
    }
    return destination.position() - start;
  }

  @Override
  public void close() {}

  @Override
  public int read() throws IOException {
    return fillChunk() ? chunk.get() & 0xFF : -1;
  }

  @Override
  public int read(byte[] destination, int offset, int maxCount) throws IOException {
    if (!fillChunk()) {
      return maxCount == 0 ? 0 : -1;
    }
    int count = Math.min(maxCount, chunk.remaining());
    chunk.get(destination, offset, count);
    return count;
  }

  private long getPosition() {
    return chunkEnd - chunk.remaining();
  }

  private void seek(long position) throws IOException {
    boolean mustRestart = !isValid || position < chunkEnd - chunk.limit();
    if (mustRestart || position > chunkEnd) {
      SeekIndex.Point point = index.findPoint(position);
      if (mustRestart || (point != null && point.position() > chunkEnd)) {
        restart(point);
      }
    }
    while (chunkEnd < position) {
      boolean wasFar = position - chunkEnd > NEAR_TARGET_BYTES;
      chunk = EMPTY;
      if (!fillChunk()) {
        throw new EOFException();
      } else if (wasFar && position - chunkEnd <= NEAR_TARGET_BYTES) {
        index.addRecentPoint(createPoint());
      }
    }
    chunk.position(chunk.limit() - (int) (chunkEnd - position));
  }

  /** Resumes at {@code point}, or at the start of the stream if it is null. */
  private void restart(SeekIndex.@Nullable Point point) throws IOException {
    isValid = false;
    isAtEnd = false;
    chunk = EMPTY;
    chunkEnd = point == null ? 0 : point.position();
    if (point == null) {
      input.seek(0);
      startMember();
    } else {
      decoder.restoreState(point.state());
      crc = point.crc();
      memberStart = point.memberStart();
    }
    isValid = true;
  }

  private SeekIndex.Point createPoint() {
    return new SeekIndex.Point(chunkEnd, crc, memberStart, decoder.saveState());
  }

  /** Decodes a chunk if the current one is consumed. Returns false at the end of the stream. */
  private boolean fillChunk() throws IOException {
    if (!isValid) {
      restart(null);
    }
    while (!chunk.hasRemaining() && !isAtEnd) {
      isValid = false;
      if (decoder.isFinished()) {
        finishMember();
      } else {
        index.offerPoint(chunkEnd, this::createPoint);
        chunk = decoder.decodeChunk();
        chunkEnd += chunk.limit();
        crc = Crc.ZIP.concatenate(crc, Crc.ZIP.compute(chunk.duplicate()), chunk.limit());
      }
      isValid = true;
    }
    return chunk.hasRemaining();
  }

  private void startMember() throws IOException {
    decoder.reset();
    crc = 0;
    memberStart = chunkEnd;
    if (member.isGzip()) {
      skipGzipHeader();
    }
  }

  /** Skips the header of RFC 1952. */
  private void skipGzipHeader() throws IOException {
    if (input.readBits(24) != GZIP_MAGIC) {
      throw HuffmanCode.createDamagedException("bytes that are not a gzip member");
    }
    int flags = input.readBits(Byte.SIZE);
    skipInputBytes(6);
    skipInputBytes((flags & HAS_EXTRA) == 0 ? 0 : input.readBits(Short.SIZE));
    for (int stringCount = Integer.bitCount(flags & (HAS_NAME | HAS_COMMENT)); stringCount > 0; ) {
      stringCount -= input.readBits(Byte.SIZE) == 0 ? 1 : 0;
    }
    skipInputBytes((flags & HAS_HEADER_CRC) == 0 ? 0 : Short.BYTES);
  }

  private void skipInputBytes(int count) throws IOException {
    for (int i = 0; i < count; i++) {
      input.readBits(Byte.SIZE);
    }
  }

  private void finishMember() throws IOException {
    input.alignToByte();
    int expectedCrc = member.isGzip() ? input.readBits(Integer.SIZE) : member.crc();
    if (crc != expectedCrc) {
      throw new InvalidDataException(
          "the file is damaged: its compressed data fails its checksum: expected %08x, got %08x",
          expectedCrc, crc);
    }
    if (member.isGzip()) {
      if (input.readBits(Integer.SIZE) != (int) (chunkEnd - memberStart)) {
        throw HuffmanCode.createDamagedException("another length than its gzip trailer states");
      }
      // Tape blocking pads a gzip file with zeros.
      while (input.hasRemaining() && (byte) input.peekBits() == 0) {
        skipInputBytes(1);
      }
      if (input.hasRemaining()) {
        startMember();
        return;
      }
    }
    isAtEnd = true;
    index.markComplete(chunkEnd);
  }
}
