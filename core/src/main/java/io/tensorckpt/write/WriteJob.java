package io.tensorckpt.write;

import io.tensorckpt.exec.Executor;
import io.tensorckpt.format.index.CheckpointFileNames;
import io.tensorckpt.format.paddle.PaddleFiles;
import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.LocalPaths;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.io.Threads;
import io.tensorckpt.manifest.StaleManifests;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.TensorType;
import io.tensorckpt.util.Metric;
import io.tensorckpt.util.Metrics;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.stream.Stream;

/** The driver's side of writing one checkpoint. It may be killed between any two of its steps. */
public final class WriteJob {
  public interface Source {
    /**
     * @param scratch writes rows to the job's staging directory, which the job deletes
     * @return the tensors to write
     * @throws IOException if the rows cannot be produced or staged
     */
    List<TensorDescriptor> produceTensors(RowStager scratch) throws IOException;
  }

  private final WriteTarget target;
  private final SourceMetadata sourceMetadata;
  private final OutputDirectory directory;
  private final ExistingFiles existing;
  private final SidecarWriter sidecars;
  private final FileLayout layout;
  private final CommitFence fence;
  private final boolean isInPlace;
  private List<WrittenFile> files = List.of();
  private boolean isCommitted;

  /** True while the weights may be committed and the staged sidecars are not yet published. */
  private boolean isJournalPending;

  /** Lists the output directory, and changes nothing. */
  public WriteJob(
      WriteOptions options,
      WriteTarget target,
      SourceMetadata sourceMetadata,
      SidecarFiles copied,
      FileAccess access,
      OutputFileSystem fileSystem)
      throws IOException {
    boolean isPaddle = options.format() == WriteOptions.Format.PADDLE;
    CheckpointFileNames names = isPaddle ? CheckpointFileNames.MODEL : target.names();
    this.target = target;
    this.sourceMetadata = sourceMetadata;
    directory =
        OutputDirectory.forJob(
            target.directory(), isPaddle ? PaddleFiles.PROGRAM : names.stem(), access, fileSystem);
    existing = new ExistingFiles(directory, names.getIndexFileName(), !target.isOneFile());
    // A model that is converted in place keeps its sidecars, and they must stay true of it.
    boolean keepsExistingSidecars =
        options.copyFrom() == null && copied.isEmpty() && sourceMetadata.isStoredAt(target, access);
    SidecarFiles sidecarFiles =
        keepsExistingSidecars ? SidecarFiles.findConfigs(directory.path(), access) : copied;
    StoredFile adapter = sourceMetadata.mergedAdapter();
    if (adapter != null
        && names.isDescribedByConfig()
        && access.isSameDirectory(adapter.parentDirectory(), directory.path())) {
      throw new IllegalArgumentException(
          "cannot write the merged model beside its adapter "
              + adapter.path()
              + ", because loaders would apply the adapter again; write to another directory");
    }
    String copyFrom = options.copyFrom();
    // A copyFrom that names a third model is the user's own choice of tokenizer.
    if (adapter != null
        && (keepsExistingSidecars || !copied.isEmpty())
        && (copyFrom == null
            || sourceMetadata.hasModelIn(
                SidecarFiles.resolveDirectory(copyFrom, access), access))) {
      sidecarFiles = sidecarFiles.withTokenizerOf(adapter, options, access);
    }
    sidecars = new SidecarWriter(directory, names, sidecarFiles);
    isInPlace = sourceMetadata.hasModelIn(directory.path(), access);
    boolean isOneFile = target.isOneFile() || names.isAdapter();
    layout =
        isPaddle
            ? new PaddleLayout(directory, existing, sidecars.getNames())
            : new SafetensorsLayout(
                directory,
                existing,
                names,
                sourceMetadata.metadata(),
                isOneFile ? Long.MAX_VALUE : Math.min(options.maxShardBytes(), Long.MAX_VALUE - 1));
    fence = new CommitFence(directory, layout, List.copyOf(existing.getFilesByName().values()));
  }

  /** Returns whether the output holds anything except uncommitted files. */
  public boolean outputExists() {
    return target.isOneFile()
        ? !layout.getReplacedNames().isEmpty()
            || sidecars.getNames().stream().anyMatch(existing::containsFile)
        : !existing.listCommittedNames().isEmpty();
  }

  /**
   * @param expected the tensors that the source is likely to stage, in order, if that is known
   */
  public void run(Map<String, TensorType> expected, Source source, Executor executor)
      throws IOException {
    stageFiles(expected, source, executor);
    commit();
  }

  /** Writes every file in the staging directory, so that little can fail in the commit. */
  void stageFiles(Map<String, TensorType> expected, Source source, Executor executor)
      throws IOException {
    String oldWeights =
        layout.getReplacedNames().stream()
            .filter(name -> !name.endsWith(".json"))
            .findFirst()
            .map(directory::resolvePath)
            .orElse(null);
    abortOnFailure(() -> {
      SidecarJournal.recover(directory.path(), false, directory.access(), directory.fileSystem());
      OutputFileSystem.CreateOptions createOptions =
          new OutputFileSystem.CreateOptions(true, oldWeights);
      PreallocatedFiles preallocated = new PreallocatedFiles(directory.fileSystem(), createOptions);
      if (!expected.isEmpty() && layout instanceof SafetensorsLayout shards) {
        for (PlannedFile file :
            shards.planFiles(createPlaceholders(expected), executor.parallelism())) {
          preallocated.createFile(file);
        }
      }
      List<TensorDescriptor> tensors =
          source.produceTensors(
              new RowStager(directory.stagingDirectory(), oldWeights, preallocated.getSlots()));
      checkNames(tensors);
      files =
          layout.writeFiles(
              sortByExpectedOrder(expected.keySet(), tensors),
              new FileWriter(executor, directory.fileSystem(), createOptions, preallocated));
      sidecars.stageFiles(sourceMetadata.restoreTags(tensors));
      sidecars.removeStale(existing.getFilesByName().keySet(), isInPlace);
      if (!isInPlace && (oldWeights != null || !target.isOneFile())) {
        sidecars.deactivateOldAdapter(existing.getFilesByName().keySet());
      }
    });
  }

  void commit() throws IOException {
    long startTime = System.nanoTime();
    abortOnFailure(() -> {
      List<String> commitFiles = layout.prepareCommit();
      Optional<SidecarJournal> journal =
          sidecars.hasChanges()
              ? Optional.of(
                  sidecars.storeJournal(
                      CommitMarker.of(
                          layout.getEntryNames(), layout.encodeEntryPrefix(), directory)))
              : Optional.empty();
      fence.acquire(files, commitFiles);
      try {
        layout.commit(() -> {
          isCommitted = true;
          isJournalPending = journal.isPresent();
          directory.sync();
          if (journal.isPresent()) {
            journal.get().apply(directory);
          }
          isJournalPending = false;
        });
      } catch (ConcurrentWriteException revoked) {
        // After the commit point only cleanup is left, which the revoking job has taken over.
        if (!isCommitted) {
          throw revoked;
        }
      }
    });
    Metrics metrics = directory.access().metrics();
    metrics.add(Metric.CHECKPOINTS_WRITTEN, 1);
    metrics.add(
        Metric.FILES_WRITTEN, files.stream().map(file -> file.plan().prefix()).distinct().count());
    metrics.add(Metric.COMMIT_TIME, System.nanoTime() - startTime);
    try {
      fence.deleteSupersededJobs();
      directory.deleteStagingDirectory();
    } catch (IOException | FileReadException e) {
      System.getLogger("io.tensorckpt")
          .log(
              System.Logger.Level.WARNING,
              "the next write will remove " + directory.stagingDirectory(),
              e);
    }
  }

  /** Returns the paths of the old model's sidecars that the commit removes. */
  public List<String> getRemovedSidecars() {
    return sidecars.getRemovedPaths();
  }

  /** Returns a warning for each manifest in the output that the commit has invalidated. */
  public List<String> describeStaleManifests() {
    List<String> changedPaths = new ArrayList<>(getReplacedPaths());
    changedPaths.addAll(getRemovedSidecars());
    changedPaths.add(getEntryPath());
    // The search costs requests, and a new remote directory has no manifest.
    return LocalPaths.isLocal(directory.path()) || !existing.getFilesByName().isEmpty()
        ? StaleManifests.describe(changedPaths, directory.access())
        : List.of();
  }

  /** The path that loads what was written. */
  String getEntryPath() {
    return directory.resolvePath(layout.getEntryName());
  }

  /** The paths of the files that the commit replaces or removes. */
  List<String> getReplacedPaths() {
    return Stream.concat(
            layout.getReplacedNames().stream().map(directory::resolvePath),
            sidecars.getReplacedPaths().stream())
        .toList();
  }

  /** Deletes the staging directory, unless the next write needs it to publish the sidecars. */
  void abort(Exception failure) {
    if (!isJournalPending) {
      directory.abort(failure);
    }
  }

  private void abortOnFailure(Threads.IoRunnable step) throws IOException {
    try {
      step.run();
    } catch (Exception e) {
      // Not only the declared ones: Spark throws its checked exceptions past the compiler.
      abort(e);
      if (!isCommitted && !(e instanceof ConcurrentWriteException) && hasConcurrentCommit(e)) {
        // The winner deletes this job's staged files, and may have replaced its input.
        throw new ConcurrentWriteException(directory.path(), e);
      }
      throw e;
    }
  }

  private boolean hasConcurrentCommit(Exception failure) {
    try {
      return fence.hasConcurrentCommit();
    } catch (IOException | RuntimeException e) {
      failure.addSuppressed(e);
      return false;
    }
  }

  /**
   * Returns descriptors for planning the files. Strings have no known size, and safetensors holds
   * none.
   */
  private List<TensorDescriptor> createPlaceholders(Map<String, TensorType> types) {
    List<TensorDescriptor> tensors = new ArrayList<>();
    types.forEach((name, type) -> {
      StoredFile placeholderFile =
          new StoredFile(
              directory.stagingDirectory(),
              type.dtype() == DType.STRING ? 0 : type.dtype().byteCount(type.shape().numel()),
              0,
              "",
              null);
      tensors.add(
          new TensorDescriptor(
              name, type.dtype(), type.shape(), ByteSource.of(placeholderFile), placeholderFile));
    });
    return tensors;
  }

  /** Restores the expected order, since a join may return its rows in another one. */
  private static List<TensorDescriptor> sortByExpectedOrder(
      Set<String> names, List<TensorDescriptor> tensors) {
    Map<String, Integer> indexByName = new HashMap<>();
    names.forEach(name -> indexByName.put(name, indexByName.size()));
    return tensors.stream()
        .sorted(
            Comparator.comparingInt(
                tensor -> indexByName.getOrDefault(tensor.name(), indexByName.size())))
        .toList();
  }

  private static void checkNames(List<TensorDescriptor> tensors) {
    if (tensors.isEmpty()) {
      throw new InvalidDataException("there are no tensors to write");
    }
    Map<String, TensorDescriptor> byName = new HashMap<>();
    for (TensorDescriptor tensor : tensors) {
      TensorDescriptor other = byName.put(tensor.name(), tensor);
      if (other != null) {
        throw new InvalidDataException(
            "tensor '%s': the name is repeated, in %s and in %s; load one checkpoint",
            tensor.name(), other.file().path(), tensor.file().path());
      }
    }
  }
}
