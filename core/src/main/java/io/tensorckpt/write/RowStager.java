package io.tensorckpt.write;

import io.tensorckpt.exec.TaskScope;
import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.io.Threads;
import io.tensorckpt.source.FileSource;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import java.io.IOException;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.ConcurrentHashMap;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;

/**
 * Writes rows in the order that they arrive. A header precedes its tensors' data, and a tensor's
 * chunks may be in any task, so a row without a slot goes to a staging file and is copied later.
 *
 * @param permissionsSource the path of the old weights, whose permissions the staging files take
 * @param slots the preallocated positions, by tensor name
 */
public record RowStager(
    String directory, @Nullable String permissionsSource, Map<String, PreallocatedFiles.Slot> slots)
    implements Serializable {
  private static final Pattern STAGING_FILE =
      Pattern.compile(
          "/\\" + OutputDirectory.STAGING_ROOT + "/[^/]+/job\\p{XDigit}{12}/rows-\\d+-\\d+$");

  /** The data has the length that the span calls for. */
  public record Row(TensorChunk.Span span, byte[] data) {}

  /** The file range that holds a row. */
  public record RowLocation(TensorChunk.Span span, String path, long start, long length)
      implements Serializable {}

  /** Returns whether {@code file} holds staged rows, so that a write may consume it. */
  static boolean isStagingFile(StoredFile file) {
    return STAGING_FILE.matcher(file.path()).find();
  }

  /** Runs in a task, and returns a location for each row, in order. */
  public List<RowLocation> writeRows(Iterator<Row> rows, TaskScope scope) throws IOException {
    List<RowLocation> locations = new ArrayList<>();
    if (!rows.hasNext()) {
      return locations;
    }
    scope.access().throwIfCancelled();
    OutputFileSystem fileSystem = OutputFileSystem.of(directory, scope.access());
    try (StagedRows stagingFile =
        new StagedRows(fileSystem, directory + "/rows-" + scope.attempt(), permissionsSource)) {
      while (rows.hasNext()) {
        Row row = rows.next();
        PreallocatedFiles.Slot slot = slots.get(row.span.name());
        if (slot != null && slot.accepts(row.span)) {
          // A thread's outputs share one buffer.
          stagingFile.flush();
          locations.add(writeToSlot(slot, row, fileSystem));
        } else {
          locations.add(stagingFile.appendRow(row));
        }
        scope.access().throwIfCancelled();
      }
      stagingFile.finish();
    }
    scope.reportBytesWritten(locations.stream().mapToLong(RowLocation::length).sum());
    return locations;
  }

  private static RowLocation writeToSlot(
      PreallocatedFiles.Slot slot, Row row, OutputFileSystem fileSystem) throws IOException {
    long start = slot.position() + row.span.dtype().byteCount(row.span.offset());
    try (StagedOutput output = fileSystem.reopenFile(slot.path(), start)) {
      output.write(row.data);
      output.finish();
    }
    return new RowLocation(row.span, slot.path(), start, row.data.length);
  }

  /** Returns the whole tensors. Call it once every task has ended. */
  public static List<TensorDescriptor> assembleTensors(List<RowLocation> rows, FileAccess access)
      throws IOException {
    List<String> paths = rows.stream().map(RowLocation::path).distinct().toList();
    Map<String, StoredFile> files = new ConcurrentHashMap<>();
    access
        .threads()
        .forEach(
            Threads.MAX_CONCURRENT_REQUESTS,
            paths,
            path ->
                files.put(
                    path,
                    access
                        .findFile(path)
                        .orElseThrow(() ->
                            new FileReadException(
                                path, "the staging file was deleted during the write"))));
    List<TensorChunk> pieces = new ArrayList<>();
    for (RowLocation row : rows) {
      StoredFile file = Objects.requireNonNull(files.get(row.path));
      pieces.add(
          new TensorChunk(row.span, new FileSource(file, row.start, row.length), file, null));
    }
    return TensorChunk.assembleTensors(pieces);
  }
}
