package io.tensorckpt.write;

import io.tensorckpt.io.StoredFile;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.ConcatenatedSource;
import io.tensorckpt.source.FileSource;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Predicate;

/**
 * Splits one file into parts for a {@link Concatenator}. Staged rows become parts as they are, and
 * tasks write the rest: the header, and tensors that are not staged or are too small.
 */
final class PartPlanner {
  /** Keeps a file within S3's 10,000 parts and HDFS's 10,000 blocks. */
  private static final int MAX_REUSED_PARTS = 2000;

  /** A tensor is split at multiples of this, so that reads start at whole elements. */
  private static final long SPLIT_ALIGNMENT = StagedOutput.BUFFER_BYTES;

  /** A consecutive range of the file. */
  sealed interface Segment {}

  record ReusedSegment(Concatenator.Part part) implements Segment {}

  record WrittenSegment(PlannedFile file) implements Segment {}

  /** Tensor data that is contiguous in the output, and also in a staged file if it is staged. */
  private record Run(TensorDescriptor tensor, ByteSource data) {
    Run slice(long offset, long length) {
      return new Run(tensor, data.slice(offset, length));
    }

    TensorDescriptor toDescriptor() {
      return tensor.withData(DType.UINT8, Shape.of(data.length()), data);
    }
  }

  private final PlannedFile file;
  private final Concatenator concatenator;
  private final long taskBytes;
  private final Predicate<StoredFile> isStaged;
  private final List<Segment> segments = new ArrayList<>();
  private final List<TensorDescriptor> pendingTensors = new ArrayList<>();
  private long pendingBytes;

  private PartPlanner(
      PlannedFile file, Concatenator concatenator, long taskBytes, Predicate<StoredFile> isStaged) {
    this.file = file;
    this.concatenator = concatenator;
    long taskCount = Math.max(1, Math.round((double) file.getLength() / taskBytes));
    this.taskBytes = Math.max(concatenator.getMinPartBytes(), file.getLength() / taskCount + 1);
    this.isStaged = isStaged;
    pendingBytes = file.header().length;
  }

  /**
   * Returns the segments of {@code file} in order. The first is written, and starts with the
   * header.
   *
   * @param taskBytes the approximate length of a written segment
   */
  static List<Segment> planSegments(
      PlannedFile file, Concatenator concatenator, long taskBytes, Predicate<StoredFile> isStaged) {
    PartPlanner planner = new PartPlanner(file, concatenator, taskBytes, isStaged);
    planner.listRuns().forEach(planner::addRun);
    planner.endSegment();
    return planner.segments.size() == 1 ? List.of(new WrittenSegment(file)) : planner.segments;
  }

  private List<Run> listRuns() {
    List<Run> runs = new ArrayList<>();
    for (TensorDescriptor tensor : file.tensors()) {
      boolean isChunked =
          tensor.data() instanceof ConcatenatedSource && isStaged.test(tensor.file());
      for (ByteSource data : isChunked ? tensor.data().sources() : List.of(tensor.data())) {
        int last = runs.size() - 1;
        if (last >= 0
            && runs.get(last).data instanceof FileSource previous
            && data instanceof FileSource next
            && isStaged.test(next.file())
            && previous.file().equals(next.file())
            && previous.offset() + previous.length() == next.offset()) {
          long length = previous.length() + next.length();
          runs.set(last, new Run(tensor, new FileSource(next.file(), previous.offset(), length)));
        } else if (data.length() > 0) {
          runs.add(new Run(tensor, data));
        }
      }
    }
    return runs;
  }

  private void addRun(Run run) {
    // A written segment that is too short for a part takes the run's first bytes.
    long padding =
        pendingBytes == 0 ? 0 : Math.max(0, concatenator.getMinPartBytes() - pendingBytes);
    long reusedBytes = run.data.length() - padding;
    if (run.data instanceof FileSource range
        && isStaged.test(range.file())
        && reusedBytes
            >= Math.max(concatenator.getMinPartBytes(), file.getLength() / MAX_REUSED_PARTS)
        && (concatenator.acceptsRanges() || reusedBytes == range.file().length())) {
      addPending(run.slice(0, padding));
      endSegment();
      segments.add(
          new ReusedSegment(
              new Concatenator.Part(range.file().path(), range.offset() + padding, reusedBytes)));
      return;
    }
    boolean isSplittable =
        run.data.length() > taskBytes
            && run.data.supportsRandomAccess()
            && run.data.findSequentialSource() == null;
    for (long offset = 0; offset < run.data.length(); ) {
      long length = run.data.length() - offset;
      if (isSplittable) {
        long alignedCount = Math.max(0, taskBytes - pendingBytes) / SPLIT_ALIGNMENT + 1;
        length = Math.min(length, alignedCount * SPLIT_ALIGNMENT);
      }
      addPending(run.slice(offset, length));
      offset += length;
      if (pendingBytes >= taskBytes) {
        endSegment();
      }
    }
  }

  private void addPending(Run run) {
    pendingTensors.add(run.toDescriptor());
    pendingBytes += run.data.length();
  }

  private void endSegment() {
    if (pendingBytes > 0) {
      segments.add(
          new WrittenSegment(
              new PlannedFile(
                  file.prefix() + "part-" + segments.size() + "-",
                  segments.isEmpty() ? file.header() : new byte[0],
                  List.copyOf(pendingTensors))));
    }
    pendingTensors.clear();
    pendingBytes = 0;
  }
}
