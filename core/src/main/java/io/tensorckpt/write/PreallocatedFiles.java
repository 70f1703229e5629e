package io.tensorckpt.write;

import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.Threads;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.TensorType;
import java.io.IOException;
import java.io.Serializable;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/**
 * Files that are laid out for the tensors that a query is expected to return, so that its tasks can
 * write each row at its final position. Unexpected tensors are copied like any staged rows.
 */
final class PreallocatedFiles {
  /** The file and the position of one tensor. */
  record Slot(String path, long position, TensorType type) implements Serializable {
    boolean accepts(TensorChunk.Span span) {
      return type.equals(span.type())
          && span.offset() >= 0
          && span.offset() <= span.shape().numel() - span.count();
    }
  }

  private final OutputFileSystem fileSystem;
  private final OutputFileSystem.CreateOptions createOptions;
  private final Map<String, Slot> slots = new HashMap<>();

  /** The header of each file, by its path. */
  private final Map<String, byte[]> headers = new HashMap<>();

  PreallocatedFiles(OutputFileSystem fileSystem, OutputFileSystem.CreateOptions createOptions) {
    this.fileSystem = fileSystem;
    this.createOptions = createOptions;
  }

  /** Creates the file with only its header. */
  void createFile(PlannedFile file) throws IOException {
    String path = getPath(file);
    try (StagedOutput output =
        fileSystem.createFile(
            path, new OutputFileSystem.CreateOptions(false, createOptions.permissionsSource()))) {
      output.write(file.header());
      output.finish();
    }
    if (fileSystem.canReopen(path)) {
      headers.put(path, file.header());
      long position = file.header().length;
      for (TensorDescriptor tensor : file.tensors()) {
        slots.put(
            tensor.name(),
            new Slot(path, position, new TensorType(tensor.dtype(), tensor.shape())));
        position += tensor.data().length();
      }
    }
  }

  Map<String, Slot> getSlots() {
    return Map.copyOf(slots);
  }

  static String getPath(PlannedFile file) {
    return file.prefix() + "reserved";
  }

  /**
   * Returns whether the preallocated files match {@code files}, and if so syncs them. Equal headers
   * mean that every tensor has the type of its slot, so all its rows were written there.
   */
  boolean finishIfMatching(List<PlannedFile> files, FileAccess access) throws IOException {
    if (!files.stream()
        .allMatch(file -> Arrays.equals(file.header(), headers.get(getPath(file))))) {
      return false;
    }
    access
        .threads()
        .forEach(Threads.MAX_CONCURRENT_REQUESTS, files, file -> fileSystem.sync(getPath(file)));
    return true;
  }
}
