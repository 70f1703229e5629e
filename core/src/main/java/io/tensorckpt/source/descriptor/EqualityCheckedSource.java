package io.tensorckpt.source.descriptor;

import io.tensorckpt.io.RangeSink;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.ByteWindow;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.List;

/**
 * Reads the first of several sources of equal length, and throws if another differs from it.
 *
 * @param explanation appended to the error message, to explain why the sources must be equal
 */
public record EqualityCheckedSource(List<ByteSource> sources, String explanation)
    implements ByteSource {
  /** Returns the first of {@code copies}, which is compared with the others as it is read. */
  public static TensorDescriptor fromCopies(List<TensorDescriptor> copies, String explanation) {
    TensorDescriptor first = copies.get(0);
    List<ByteSource> sources = copies.stream().map(TensorDescriptor::data).toList();
    return first.withData(
        first.dtype(), first.shape(), new EqualityCheckedSource(sources, explanation));
  }

  @Override
  public long length() {
    return sources.get(0).length();
  }

  @Override
  public void read(ReadSession session, long position, ByteBuffer destination) throws IOException {
    while (destination.hasRemaining()) {
      int count = Math.min(destination.remaining(), ByteWindow.CAPACITY);
      byte[] first = sources.get(0).toArray(session.forInput(0), position, count);
      for (int i = 1; i < sources.size(); i++) {
        if (!Arrays.equals(first, sources.get(i).toArray(session.forInput(i), position, count))) {
          throw InvalidDataException.invalidArgument(
              "it differs in %s: %s", sources.get(i).getFirstFilePath(), explanation);
        }
      }
      destination.put(first);
      position += count;
    }
  }

  @Override
  public void collectFileRanges(long position, long count, RangeSink sink) {
    for (int i = 0; i < sources.size(); i++) {
      sources.get(i).collectFileRanges(position, count, sink.forInput(i));
    }
  }
}
