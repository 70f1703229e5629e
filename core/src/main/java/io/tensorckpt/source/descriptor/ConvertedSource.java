package io.tensorckpt.source.descriptor;

import io.tensorckpt.codec.Converter;
import io.tensorckpt.codec.Overflow;
import io.tensorckpt.codec.OverflowGuard;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.converted.RecodedSource;
import io.tensorckpt.tensor.DType;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/**
 * A tensor's elements converted to another dtype. A unit is the smallest number of elements that
 * fills whole storage units in both dtypes.
 */
public record ConvertedSource(
    ByteSource source, DType from, DType to, long elementCount, Overflow overflow)
    implements RecodedSource {
  private static final int BLOCK_BYTES = 128 << 10;

  /** Converts with overflow allowed. Throws immediately if the conversion is unsupported. */
  public static ByteSource of(TensorDescriptor tensor, DType to) {
    return of(tensor, to, Overflow.ALLOW);
  }

  public static ByteSource of(TensorDescriptor tensor, DType to, Overflow overflow) {
    if (tensor.dtype() == to) {
      return tensor.data();
    }
    Converter.checkConvertible(tensor.dtype(), to);
    return new ConvertedSource(
        tensor.data(),
        tensor.dtype(),
        to,
        tensor.numel(),
        OverflowGuard.isNeeded(tensor.dtype(), to) ? overflow : Overflow.ALLOW);
  }

  @Override
  public long length() {
    return to.byteCount(elementCount);
  }

  @Override
  public int unitBytes() {
    return (int) to.byteCount(getUnitElementCount());
  }

  @Override
  public int sourceUnitBytes() {
    return (int) from.byteCount(getUnitElementCount());
  }

  @Override
  public void readUnits(ReadSession session, long first, ByteBuffer units) throws IOException {
    Scratch scratch = session.getOrOpen(Scratch.class, Scratch::new);
    Converter converter =
        scratch.converters.computeIfAbsent(List.of(from, to), pair -> new Converter(from, to));
    // Remove the buffer from the pool while in use, since the source may also be a conversion.
    ByteBuffer block =
        scratch.blocks.isEmpty() ? ByteBuffer.allocateDirect(BLOCK_BYTES) : scratch.blocks.pop();
    long step = (long) (BLOCK_BYTES / sourceUnitBytes()) * getUnitElementCount();
    long end =
        Math.min(elementCount, (first + units.limit() / unitBytes()) * getUnitElementCount());
    for (long cursor = first * getUnitElementCount(); cursor < end; cursor += step) {
      long count = Math.min(step, end - cursor);
      source.read(
          session, from.byteCount(cursor), block.clear().limit((int) from.byteCount(count)));
      int start = units.position();
      converter.convert(block.flip(), count, units);
      if (overflow != Overflow.ALLOW) {
        scratch
            .guards
            .computeIfAbsent(
                List.of(from, to, overflow), key -> new OverflowGuard(from, to, overflow))
            .apply(
                block.rewind(),
                units.slice(start, units.position() - start).order(ByteOrder.LITTLE_ENDIAN),
                count);
      }
    }
    scratch.blocks.push(block);
  }

  @Override
  public ByteSource toUnordered() {
    return new ConvertedSource(source.toUnordered(), from, to, elementCount, overflow);
  }

  @Override
  public List<ByteSource> split(long offset, long count, long chunkBytes) {
    int unit = unitBytes();
    int sourceUnit = sourceUnitBytes();
    if (getUnitElementCount() > 1
        || offset % unit != 0
        || count % unit != 0
        || chunkBytes % unit != 0) {
      return RecodedSource.super.split(offset, count, chunkBytes);
    }
    return source
        .split(
            offset / unit * sourceUnit, count / unit * sourceUnit, chunkBytes / unit * sourceUnit)
        .stream()
        .<ByteSource>map(
            chunk -> new ConvertedSource(chunk, from, to, chunk.length() / sourceUnit, overflow))
        .toList();
  }

  private int getUnitElementCount() {
    return Math.max(from.unitElements(), to.unitElements());
  }

  private static final class Scratch implements ReadSession.CachedState {
    final Deque<ByteBuffer> blocks = new ArrayDeque<>();
    final Map<List<DType>, Converter> converters = new HashMap<>();
    final Map<List<?>, OverflowGuard> guards = new HashMap<>();
  }
}
