package io.tensorckpt.spark.write;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.format.index.CheckpointFileNames;
import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.LocalPaths;
import io.tensorckpt.io.Threads;
import io.tensorckpt.option.Option;
import io.tensorckpt.option.Options;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.spark.exec.SparkExecutor;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.transform.UnknownHeaderKeys;
import io.tensorckpt.write.OutputFileSystem;
import io.tensorckpt.write.PartitionedWrite;
import io.tensorckpt.write.SidecarFiles;
import io.tensorckpt.write.SidecarJournal;
import io.tensorckpt.write.SourceMetadata;
import io.tensorckpt.write.TransformStamp;
import io.tensorckpt.write.VocabularyCheck;
import io.tensorckpt.write.WriteJob;
import io.tensorckpt.write.WriteOptions;
import io.tensorckpt.write.WriteTarget;
import java.io.Closeable;
import java.io.IOException;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.UUID;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Function;
import org.apache.spark.sql.SaveMode;

/** One write of a frame, as a checkpoint or as a checkpoint for each partition. */
record FrameWrite(
    InputRows input, SaveMode mode, SparkExecutor executor, OutputFileSystem fileSystem) {
  /**
   * @param streamedTensors what tasks stream from files; empty if the query must compute the rows
   */
  private record PlannedJob(
      WriteJob job, WriteTarget target, Optional<List<TensorDescriptor>> streamedTensors) {}

  /** Returns the directory that was written, or empty if the save mode skips the write. */
  Optional<String> writeCheckpoint(WriteOptions options) throws IOException {
    SidecarJournal.recover(options.path(), executor.access());
    Optional<List<TensorDescriptor>> scanned = input.findUnchangedTensors();
    PlannedJob plan =
        planJob(
            options,
            scanned,
            readSourceMetadata(scanned.orElseGet(input.query()::listInputTensors)));
    if (mode != SaveMode.Overwrite && plan.job.outputExists()) {
      return skipOrFail(plan.target);
    }
    // Tasks can share a file only on one machine's own disk.
    boolean preallocates =
        plan.streamedTensors.isEmpty()
            && !executor.isDistributed()
            && LocalPaths.isLocal(plan.target.directory());
    plan.job.run(
        preallocates ? input.inferTensorTypes() : Map.of(),
        stager ->
            plan.streamedTensors.isPresent()
                ? plan.streamedTensors.get()
                : input.stageRows(stager, executor).getOrDefault(List.of(), List.of()),
        executor);
    logSideEffects(plan.job);
    return Optional.of(plan.target.directory());
  }

  /** Returns as {@link #writeCheckpoint} does. It runs the query once for all partitions. */
  Optional<String> writePartitions(PartitionedWrite output) throws IOException {
    if ((mode == SaveMode.ErrorIfExists || mode == SaveMode.Ignore) && output.outputExists()) {
      return skipOrFail(new WriteTarget(output.getRootPath(), CheckpointFileNames.MODEL, false));
    }
    Optional<Map<List<String>, List<TensorDescriptor>>> scanned = input.findUnchangedPartitions();
    try (Closeable cleanup = output::deleteStagedRows) {
      PartitionSources inputs =
          new PartitionSources(
              scanned.isPresent() ? List.of() : input.query().listInputRows(), output);
      SourceMetadata commonMetadata = readSourceMetadata(inputs.listAll());
      Map<List<String>, List<TensorDescriptor>> partitions =
          scanned.isPresent() ? scanned.get() : input.stageRows(output.createStager(), executor);
      if (partitions.isEmpty()) {
        throw new InvalidDataException("there are no tensors to write");
      }
      Function<List<String>, Optional<List<TensorDescriptor>>> findSources =
          partition -> inputs.find(partition, input.getCheckpoints(partition));
      if (partitions.size() > 1
          && partitions.keySet().stream().map(findSources).anyMatch(Optional::isEmpty)) {
        inputs.requireSameMetadata(executor.access());
      }
      Map<WriteJob, List<TensorDescriptor>> tensorsByJob = new ConcurrentHashMap<>();
      executor
          .access()
          .threads()
          .forEach(
              Threads.MAX_CONCURRENT_REQUESTS,
              List.copyOf(partitions.entrySet()),
              partition -> {
                WriteOptions options = output.getOptions(partition.getKey());
                SidecarJournal.recover(options.path(), executor.access());
                Optional<List<TensorDescriptor>> scannedTensors =
                    scanned.map(all -> partition.getValue());
                List<TensorDescriptor> sources =
                    scannedTensors.or(() -> findSources.apply(partition.getKey())).orElse(null);
                PlannedJob plan =
                    planJob(
                        options,
                        scannedTensors,
                        sources == null ? commonMetadata : readSourceMetadata(sources));
                if (mode != SaveMode.Overwrite && plan.job.outputExists()) {
                  throw plan.target.createAlreadyExistsError();
                }
                tensorsByJob.put(plan.job, plan.streamedTensors.orElse(partition.getValue()));
              });
      output.runJobs(tensorsByJob, executor);
      tensorsByJob.keySet().forEach(FrameWrite::logSideEffects);
      return Optional.of(output.getRootPath());
    }
  }

  private Optional<String> skipOrFail(WriteTarget existing) {
    if (mode != SaveMode.Ignore) {
      throw existing.createAlreadyExistsError();
    }
    return Optional.empty();
  }

  /**
   * @param scanned the tensors, if the frame returns those of a scan unchanged
   */
  private PlannedJob planJob(
      WriteOptions options, Optional<List<TensorDescriptor>> scanned, SourceMetadata sourceMetadata)
      throws IOException {
    FileAccess access = executor.access();
    WriteTarget target = WriteTarget.of(options, sourceMetadata.names(), access);
    boolean isInPlace = mode == SaveMode.Overwrite && sourceMetadata.isStoredAt(target, access);
    // A rerun reads the names that the earlier write produced as its stored names.
    Optional<TransformStamp> stamp =
        isInPlace ? computeStamp(scanned, input::getStoredName, target) : Optional.empty();
    // An earlier result is rewritten as it is, which completes an interrupted commit.
    Optional<List<TensorDescriptor>> earlierResult =
        stamp.flatMap(expected -> expected.findResult(target, access)).map(Checkpoint::tensors);
    if (earlierResult.isPresent()) {
      logWarning(
          "Kept the values of "
              + target.path()
              + ": an earlier write applied these options in place");
    } else if (stamp.isPresent()) {
      stamp = computeStamp(scanned, TensorDescriptor::name, target);
    }
    Optional<List<TensorDescriptor>> streamedTensors = earlierResult.or(() -> scanned);
    if (streamedTensors.stream()
        .flatMap(List::stream)
        .anyMatch(tensor -> !tensor.data().isLocal())) {
      access.markRemoteAccess();
    }
    SidecarFiles sidecars =
        SidecarFiles.of(options, access).withoutUnusedAdapterConfig(target.names());
    VocabularyCheck.requireTokenRows(
        scanned.orElse(List.of()), input::getStoredName, sidecars, access);
    WriteJob job =
        new WriteJob(
            options,
            target,
            stamp.map(sourceMetadata::withStamp).orElse(sourceMetadata),
            sidecars,
            access,
            fileSystem);
    return new PlannedJob(job, target, streamedTensors);
  }

  /** Fails for damaged input, and for a GGUF header with unknown keys. */
  private SourceMetadata readSourceMetadata(List<TensorDescriptor> tensors) throws IOException {
    SourceMetadata sourceMetadata = SourceMetadata.of(tensors, executor.access());
    Set<String> ignoredKeys = new HashSet<>();
    for (Map<String, String> readOptions : input.query().listReadOptions()) {
      new Options(readOptions).find(Option.IGNORE_CONFIG_KEYS).ifPresent(ignoredKeys::addAll);
    }
    for (Checkpoint checkpoint : sourceMetadata.findGgufCheckpoints(executor.access())) {
      UnknownHeaderKeys.requireNone(checkpoint, ignoredKeys);
    }
    return sourceMetadata;
  }

  /** Returns the stamp of a frame with one read, if that read is not idempotent. */
  private Optional<TransformStamp> computeStamp(
      Optional<List<TensorDescriptor>> scanned,
      Function<TensorDescriptor, String> getName,
      WriteTarget target)
      throws IOException {
    List<Map<String, String>> reads = input.query().listReadOptions();
    if (reads.size() != 1) {
      return Optional.empty();
    }
    Map<String, String> options = new HashMap<>(reads.get(0));
    // A computation cannot be compared with an earlier one, so it never counts as the same
    // transform.
    options.put(
        "rows",
        scanned
            .map(tensors -> tensors.stream().map(getName).distinct().sorted().toList().toString())
            .orElseGet(() -> UUID.randomUUID().toString()));
    return TransformStamp.of(options, target.directory(), executor.access());
  }

  private static void logSideEffects(WriteJob job) {
    job.getRemovedSidecars()
        .forEach(path -> logWarning("Removed " + path + ": the new model has no such file"));
    job.describeStaleManifests().forEach(FrameWrite::logWarning);
  }

  private static void logWarning(String message) {
    System.getLogger("io.tensorckpt").log(System.Logger.Level.WARNING, message);
  }
}
