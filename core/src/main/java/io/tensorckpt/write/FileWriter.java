package io.tensorckpt.write;

import io.tensorckpt.exec.Batches;
import io.tensorckpt.exec.Executor;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.io.Threads;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.PartiallyReadZipEntries;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import java.io.FileNotFoundException;
import java.io.IOException;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.ConcurrentHashMap;
import java.util.stream.IntStream;

/** Writes planned files with tasks on an executor. */
record FileWriter(
    Executor executor,
    OutputFileSystem fileSystem,
    OutputFileSystem.CreateOptions creation,
    PreallocatedFiles preallocated) {
  /**
   * Runs a task for each list, unless the rows have filled the files already. Returns the files in
   * the order of the plan.
   */
  List<WrittenFile> writeFiles(List<List<PlannedFile>> plan) throws IOException {
    List<PlannedFile> files = plan.stream().flatMap(List::stream).toList();
    return preallocated.finishIfMatching(files, executor.access())
        ? files.stream()
            .map(file -> new WrittenFile(PreallocatedFiles.getPath(file), file))
            .toList()
        : writeInParts(plan);
  }

  /** Has tasks write a copy of each file, whose path is the original's with {@code suffix}. */
  List<WrittenFile> copyFiles(List<WrittenFile> originals, String suffix) throws IOException {
    List<List<PlannedFile>> plan = new ArrayList<>();
    for (WrittenFile original : originals) {
      StoredFile file =
          executor
              .access()
              .findFile(original.path())
              .orElseThrow(() -> new FileNotFoundException(original.path()));
      TensorDescriptor content =
          new TensorDescriptor(
              file.name(), DType.UINT8, Shape.of(file.length()), ByteSource.of(file), file);
      plan.add(List.of(new PlannedFile(original.path() + suffix, new byte[0], List.of(content))));
    }
    List<WrittenFile> copies = runTasks(plan);
    return IntStream.range(0, copies.size())
        .mapToObj(i -> new WrittenFile(copies.get(i).path(), originals.get(i).plan()))
        .toList();
  }

  /** Where the store can join files, it reuses staged rows and spreads a large file over tasks. */
  private List<WrittenFile> writeInParts(List<List<PlannedFile>> plan) throws IOException {
    Concatenator concatenator = fileSystem.findConcatenator().orElse(null);
    if (concatenator == null) {
      return runTasks(plan);
    }
    List<PlannedFile> files = plan.stream().flatMap(List::stream).toList();
    long totalBytes = files.stream().mapToLong(PlannedFile::getLength).sum();
    long taskBytes = Math.max(fileSystem.getMinTaskBytes(), totalBytes / executor.parallelism());
    Map<String, List<PartPlanner.Segment>> segmentsByPrefix = new LinkedHashMap<>();
    List<List<PlannedFile>> tasks = new ArrayList<>();
    for (List<PlannedFile> group : plan) {
      List<PlannedFile> parts = new ArrayList<>();
      for (PlannedFile file : group) {
        List<PartPlanner.Segment> segments =
            PartPlanner.planSegments(file, concatenator, taskBytes, RowStager::isStagingFile);
        segmentsByPrefix.put(file.prefix(), segments);
        for (PartPlanner.Segment segment : segments) {
          if (segment instanceof PartPlanner.WrittenSegment written) {
            parts.add(written.file());
          }
        }
      }
      tasks.addAll(Batches.partitionBySize(parts, PlannedFile::getLength, taskBytes));
    }
    Map<String, String> pathByPrefix = new ConcurrentHashMap<>();
    runTasks(tasks).forEach(part -> pathByPrefix.put(part.plan().prefix(), part.path()));
    executor
        .access()
        .threads()
        .forEach(
            Threads.MAX_CONCURRENT_REQUESTS,
            files.stream().filter(file -> !pathByPrefix.containsKey(file.prefix())).toList(),
            file ->
                concatenator
                    .concatenate(
                        toParts(
                            Objects.requireNonNull(segmentsByPrefix.get(file.prefix())),
                            pathByPrefix))
                    .ifPresent(path -> pathByPrefix.put(file.prefix(), path)));
    List<List<PlannedFile>> refusedFiles =
        files.stream()
            .filter(file -> !pathByPrefix.containsKey(file.prefix()))
            .map(List::of)
            .toList();
    if (!refusedFiles.isEmpty()) {
      runTasks(refusedFiles).forEach(file -> pathByPrefix.put(file.plan().prefix(), file.path()));
    }
    return files.stream()
        .map(file -> new WrittenFile(Objects.requireNonNull(pathByPrefix.get(file.prefix())), file))
        .toList();
  }

  private static List<Concatenator.Part> toParts(
      List<PartPlanner.Segment> segments, Map<String, String> pathByPrefix) {
    return segments.stream()
        .map(segment ->
            segment instanceof PartPlanner.WrittenSegment written
                ? new Concatenator.Part(
                    Objects.requireNonNull(pathByPrefix.get(written.file().prefix())),
                    0,
                    written.file().getLength())
                : ((PartPlanner.ReusedSegment) segment).part())
        .toList();
  }

  static void logFallback(String path, IOException refusal) {
    System.getLogger("io.tensorckpt")
        .log(
            System.Logger.Level.WARNING,
            "The store refused to assemble "
                + path
                + " from parts, so its bytes are written again: "
                + refusal);
  }

  private List<WrittenFile> runTasks(List<List<PlannedFile>> plan) throws IOException {
    // With fewer tasks than cores, each task uses several threads.
    int threads = Math.max(1, executor.parallelism() / plan.size());
    PartiallyReadZipEntries scattered = new PartiallyReadZipEntries();
    plan.stream()
        .flatMap(List::stream)
        .flatMap(file -> file.tensors().stream())
        .forEach(tensor ->
            tensor.data().collectFileRanges(0, tensor.data().length(), scattered.createSink()));
    List<ByteSource> zipEntries = scattered.findEntries();
    List<WriteTask> tasks = new ArrayList<>();
    for (List<PlannedFile> files : plan) {
      List<ByteSource> taskEntries =
          IntStream.iterate(tasks.size(), i -> i < zipEntries.size(), i -> i + plan.size())
              .mapToObj(zipEntries::get)
              .toList();
      tasks.add(new WriteTask(files, taskEntries, creation, threads));
    }
    List<Long> attempts = executor.run(tasks);
    List<WrittenFile> written = new ArrayList<>();
    for (int task = 0; task < plan.size(); task++) {
      for (PlannedFile file : plan.get(task)) {
        written.add(new WrittenFile(file.getPath(attempts.get(task)), file));
      }
    }
    return written;
  }
}
