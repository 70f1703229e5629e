package io.tensorckpt.checkpoint;

import io.tensorckpt.io.FileRange;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.List;
import java.util.Optional;

/**
 * Detects the trailing zeros that an interrupted download leaves in a preallocated file. Legitimate
 * zeros start at a row or tensor boundary, and do not continue through other weights.
 */
final class TrailingZerosCheck {
  private static final int PROBE_BYTES = 4 << 10;

  /** Dense weights never have this many consecutive zero bytes. */
  private static final int MIN_ZERO_RUN_BYTES = 32;

  private static final int MAX_CONTEXT_BYTES = 256 << 10;
  private static final int MIN_ZERO_MATRIX_COUNT = 3;

  record ZeroRun(TensorDescriptor tensor, long position) {}

  private record TensorRange(TensorDescriptor tensor, FileRange range) {}

  private final StoredFile file;
  private final ReadSession session;

  /** Sorted by descending file offset. */
  private final List<TensorRange> tensors = new ArrayList<>();

  TrailingZerosCheck(StoredFile file, List<TensorDescriptor> stored, ReadSession session) {
    this.file = file;
    this.session = session;
    for (TensorDescriptor tensor : stored) {
      tensor
          .data()
          .collectFileRanges(
              0,
              tensor.data().length(),
              range -> {
                if (range.file().equals(file)
                    && range.length() > 0
                    && range.length() == tensor.data().length()) {
                  tensors.add(new TensorRange(tensor, range));
                }
              });
    }
    tensors.sort(Comparator.comparingLong(tensorRange -> -tensorRange.range.offset()));
  }

  /** Returns whether the last few bytes are zero: a cheap test that nearly all valid files fail. */
  static boolean hasZeroSuffix(StoredFile file, ReadSession session) {
    ByteBuffer last = ByteBuffer.allocate((int) Math.min(MIN_ZERO_RUN_BYTES, file.length()));
    session.read(file, file.length() - last.capacity(), last);
    return Arrays.equals(last.array(), new byte[MIN_ZERO_RUN_BYTES]);
  }

  Optional<ZeroRun> findZeroRun() {
    if (tensors.isEmpty()) {
      return Optional.empty();
    }
    int matrixCount = 0;
    long matrixBytes = 0;
    TensorRange earliest = tensors.get(0);
    for (TensorRange tensorRange : tensors) {
      long start = findZeroRunStart(tensorRange.range);
      if (start > tensorRange.range.offset()) {
        if (start <= tensorRange.range.end() - MIN_ZERO_RUN_BYTES
            && interruptsDenseValues(tensorRange, start, matrixCount > 0)) {
          return Optional.of(new ZeroRun(tensorRange.tensor, start));
        }
        break;
      }
      earliest = tensorRange;
      if (isWeightMatrix(tensorRange.tensor)) {
        matrixCount++;
        matrixBytes += tensorRange.range.length();
      }
    }
    // One matrix may be zero-initialized, so zeros from a tensor boundary need more evidence.
    boolean isSignificant =
        matrixCount >= MIN_ZERO_MATRIX_COUNT
            || (matrixCount > 0 && earliest.range.offset() % PROBE_BYTES == 0)
            || (matrixCount > 1 && matrixBytes > file.length() / 3);
    return isSignificant && matrixBytes >= PROBE_BYTES
        ? Optional.of(new ZeroRun(earliest.tensor, earliest.range.offset()))
        : Optional.empty();
  }

  private static boolean isWeightMatrix(TensorDescriptor tensor) {
    return tensor.shape().rank() >= 2
        && tensor.dtype() != DType.BOOL
        && !IntegrityChecks.mayBeZero(tensor.name())
        && !tensor.isTrainingState();
  }

  /**
   * @param spansOtherWeights whether the zeros continue through another weight matrix
   */
  private boolean interruptsDenseValues(
      TensorRange tensorRange, long start, boolean spansOtherWeights) {
    TensorDescriptor tensor = tensorRange.tensor;
    long offsetInTensor = start - tensorRange.range.offset();
    long rowBytes =
        tensor.shape().rank() < 2 ? 0 : tensor.dtype().byteCount(tensor.shape().stride(0));
    long contextBytes =
        Math.min(offsetInTensor, Math.max(PROBE_BYTES, Math.min(2 * rowBytes, MAX_CONTEXT_BYTES)));
    ByteBuffer before = read(start - contextBytes, start);
    for (int index = 0, zeroCount = 0; index < before.limit(); index++) {
      zeroCount = before.get(index) == 0 ? zeroCount + 1 : 0;
      if (zeroCount >= MIN_ZERO_RUN_BYTES) {
        return false;
      }
    }
    // A download stops at a block boundary. The last downloaded bytes may be zero by chance.
    boolean isAtBlock =
        Math.floorMod(-start, PROBE_BYTES) < Long.BYTES && file.length() - start >= PROBE_BYTES;
    boolean isInRow =
        rowBytes > 0
            && offsetInTensor > rowBytes
            && Math.floorMod(-offsetInTensor, rowBytes) >= MIN_ZERO_RUN_BYTES;
    return tensor.dtype().isFloating()
        ? spansOtherWeights || isInRow || (rowBytes == 0 && isAtBlock)
        : spansOtherWeights || (isInRow && isAtBlock);
  }

  /**
   * Bisects for the offset of the trailing zeros. Returns the end of {@code range} if it has none.
   */
  private long findZeroRunStart(FileRange range) {
    long zeroFrom = range.end();
    long low = range.offset();
    for (long next = Math.max(low, zeroFrom - PROBE_BYTES);
        ;
        next = Math.max(low, Math.min(zeroFrom - PROBE_BYTES, low + (zeroFrom - low) / 2))) {
      long end = Math.min(zeroFrom, next + PROBE_BYTES);
      long found = scanTrailingZeros(next, end);
      if (found == next) {
        zeroFrom = next;
      } else if (end == zeroFrom) {
        return found;
      } else {
        low = found - 1;
      }
      if (zeroFrom == low) {
        return zeroFrom;
      }
    }
  }

  private long scanTrailingZeros(long from, long to) {
    ByteBuffer bytes = read(from, to);
    int count = bytes.limit();
    while (count > 0 && bytes.get(count - 1) == 0) {
      count--;
    }
    return from + count;
  }

  private ByteBuffer read(long from, long to) {
    ByteBuffer bytes = ByteBuffer.allocate((int) (to - from));
    // Without the hint, a remote request would fetch many times the probe.
    session.prefetch(new FileRange(file, from, to - from));
    session.read(file, from, bytes);
    return bytes;
  }
}
