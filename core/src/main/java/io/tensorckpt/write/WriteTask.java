package io.tensorckpt.write;

import io.tensorckpt.exec.Batches;
import io.tensorckpt.exec.Task;
import io.tensorckpt.exec.TaskScope;
import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.LocalPaths;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.io.Threads;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.ArrayList;
import java.util.List;

/** Streams tensors from their sources into new files, through one small buffer for each thread. */
final class WriteTask implements Task<Long> {
  private static final long serialVersionUID = 1;

  private record Part(long position, List<TensorDescriptor> tensors) {}

  private final List<PlannedFile> files;
  private final OutputFileSystem.CreateOptions createOptions;
  private final List<ByteSource> zipEntries;
  private final int threadCount;

  /**
   * @param members zip entries that the task reads only to check their CRCs
   */
  WriteTask(
      List<PlannedFile> files,
      List<ByteSource> members,
      OutputFileSystem.CreateOptions createOptions,
      int threads) {
    this.files = List.copyOf(files);
    this.zipEntries = members;
    this.createOptions = createOptions;
    this.threadCount = threads;
  }

  @Override
  public String getJobName() {
    return "write weights";
  }

  /** Returns the attempt number, which is part of its files' paths. */
  @Override
  public Long run(TaskScope scope) throws IOException {
    OutputFileSystem fileSystem = OutputFileSystem.of(files.get(0).prefix(), scope.access());
    // Concurrent syncs of many local files share the file system's journal commits.
    boolean defersSync = files.size() > 1 && LocalPaths.isLocal(files.get(0).prefix());
    OutputFileSystem.CreateOptions options =
        defersSync
            ? new OutputFileSystem.CreateOptions(false, createOptions.permissionsSource())
            : createOptions;
    try (ReadSession session = new ReadSession(scope.access())) {
      zipEntries.forEach(zipEntry -> zipEntry.collectFileRanges(0, zipEntry.length(), session));
      files.forEach(file -> prefetchTensors(file.tensors(), session));
      for (ByteSource zipEntry : zipEntries) {
        zipEntry.readAndDiscard(session);
      }
      for (PlannedFile file : files) {
        try (StagedOutput output = fileSystem.createFile(file.getPath(scope.attempt()), options)) {
          output.write(file.header());
          List<Part> parts =
              splitIntoParts(
                  file, output.isSeekable() ? Math.min(threadCount, Threads.CORE_COUNT) : 1);
          if (parts.size() == 1) {
            copyTensors(file.tensors(), session, output);
          } else {
            scope
                .access()
                .threads()
                .forEach(parts.size(), parts, part -> writePart(part, scope.access(), output));
          }
          scope.access().throwIfCancelled();
          output.finish();
        }
      }
    }
    if (defersSync) {
      scope
          .access()
          .threads()
          .forEach(
              Threads.MAX_CONCURRENT_REQUESTS,
              files,
              file -> fileSystem.sync(file.getPath(scope.attempt())));
    }
    scope.reportBytesWritten(files.stream().mapToLong(PlannedFile::getLength).sum());
    return scope.attempt();
  }

  private static List<Part> splitIntoParts(PlannedFile file, int count) {
    List<Part> parts = new ArrayList<>();
    long position = file.header().length;
    for (List<TensorDescriptor> tensors :
        Batches.partitionEvenly(file.tensors(), tensor -> tensor.data().length(), count)) {
      parts.add(new Part(position, tensors));
      position += PlannedFile.sumDataBytes(tensors);
    }
    return parts;
  }

  private static void writePart(Part part, FileAccess access, StagedOutput file)
      throws IOException {
    try (ReadSession session = new ReadSession(access);
        StagedOutput output = file.openAt(part.position)) {
      prefetchTensors(part.tensors, session);
      copyTensors(part.tensors, session, output);
      output.finish();
    }
  }

  private static void prefetchTensors(List<TensorDescriptor> tensors, ReadSession session) {
    tensors.forEach(tensor -> tensor.data().collectFileRanges(0, tensor.data().length(), session));
  }

  private static void copyTensors(
      List<TensorDescriptor> tensors, ReadSession session, StagedOutput output) throws IOException {
    for (TensorDescriptor tensor : tensors) {
      try {
        output.write(tensor.data(), session);
      } catch (InvalidDataException | FileReadException | UncheckedIOException e) {
        throw tensor.wrapReadFailure(e);
      }
    }
    session.verifyFilesUnchanged();
  }
}
