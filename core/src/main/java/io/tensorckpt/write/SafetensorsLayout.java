package io.tensorckpt.write;

import io.tensorckpt.format.index.CheckpointFileNames;
import io.tensorckpt.format.index.PendingWrite;
import io.tensorckpt.format.index.ShardIndex;
import io.tensorckpt.format.safetensors.SafetensorsHeader;
import io.tensorckpt.io.Threads;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.IOException;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.IntStream;
import java.util.stream.Stream;

/**
 * One safetensors file, or shards with their index. Loaders pick the single file if it is there and
 * else the index, so every file that one of those names is in place before it and outlasts it. A
 * {@link PendingWrite} tells our own readers to skip the others meanwhile.
 */
final class SafetensorsLayout implements FileLayout {
  private static final String RECORD = "record";
  private static final String INDEX = "index";
  private static final String INTERIM_INDEX = "interim-index";

  private final OutputDirectory directory;
  private final CheckpointFileNames names;
  private final Map<String, String> metadata;
  private final long maxShardBytes;
  private List<String> uncommittedNames = List.of();

  /** The length of each of the old checkpoint's files. */
  private final Map<String, Long> oldFileLengths = new TreeMap<>();

  /** The new files, by the names that they end up with. */
  private final Map<String, WrittenFile> files = new LinkedHashMap<>();

  /** Copies of the new shards, which the index names while the old shards are being replaced. */
  private final Map<String, WrittenFile> interimFiles = new LinkedHashMap<>();

  /**
   * @param maxShardBytes {@code Long.MAX_VALUE} if there must be one file
   */
  SafetensorsLayout(
      OutputDirectory directory,
      ExistingFiles existing,
      CheckpointFileNames names,
      Map<String, String> metadata,
      long maxShardBytes) {
    this.directory = directory;
    this.names = names;
    this.metadata = metadata;
    this.maxShardBytes = maxShardBytes;
    classifyFiles(existing);
  }

  private void classifyFiles(ExistingFiles existing) {
    uncommittedNames = existing.listUncommittedFiles(names.getPendingFileName());
    oldFileLengths.clear();
    Stream.concat(
            existing.getFilesByName().values().stream()
                .filter(file -> names.includes(directory.relativizePath(file))),
            existing.listShards(names.getIndexFileName()).stream())
        .forEach(file -> oldFileLengths.put(directory.relativizePath(file), file.length()));
    uncommittedNames.forEach(oldFileLengths::remove);
    oldFileLengths.remove(names.getPendingFileName());
  }

  @Override
  public boolean ownsFile(String name) {
    return names.includes(name) || oldFileLengths.containsKey(name);
  }

  @Override
  public List<String> getReplacedNames() {
    return List.copyOf(oldFileLengths.keySet());
  }

  @Override
  public List<String> getEntryNames() {
    return List.of(names.getSingleFileName(), names.getIndexFileName());
  }

  @Override
  public byte[] encodeEntryPrefix() throws IOException {
    return isSingle()
        ? files.values().iterator().next().plan().header()
        : encodeIndex(interimFiles.isEmpty() ? files : interimFiles);
  }

  @Override
  public void refreshListing() throws IOException {
    classifyFiles(
        new ExistingFiles(
            directory,
            names.getIndexFileName(),
            oldFileLengths.keySet().stream().anyMatch(name -> name.contains("/"))));
  }

  @Override
  public String getEntryName() {
    return isSingle() ? names.getSingleFileName() : names.getIndexFileName();
  }

  /** Fails for a tensor that the format cannot hold. */
  List<PlannedFile> planFiles(List<TensorDescriptor> tensors, int parallelism) throws IOException {
    List<PlannedFile> plan = new ArrayList<>();
    for (List<TensorDescriptor> shard :
        new ShardPlan(metadata, maxShardBytes, parallelism).assignShards(tensors)) {
      plan.add(
          new PlannedFile(
              directory.resolveStaged("shard-" + plan.size() + "-"),
              SafetensorsHeader.encode(shard, metadata),
              shard));
    }
    if (plan.size() > 1 && maxShardBytes == Long.MAX_VALUE) {
      throw new InvalidDataException(
          "too many tensors for one file: the header of %d tensors exceeds the limit of %d bytes for %s",
          tensors.size(), SafetensorsHeader.MAX_BYTES, names.getSingleFileName());
    }
    return plan;
  }

  @Override
  public List<WrittenFile> writeFiles(List<TensorDescriptor> tensors, FileWriter writer)
      throws IOException {
    List<PlannedFile> plan = planFiles(tensors, writer.executor().parallelism());
    int count = plan.size();
    List<String> fileNames =
        IntStream.rangeClosed(1, count)
            .mapToObj(number ->
                count == 1 ? names.getSingleFileName() : names.getShardFileName(number, count))
            .toList();
    boolean takesOldNames = fileNames.stream().anyMatch(oldFileLengths::containsKey);
    if (takesOldNames || (count > 1 && oldFileLengths.containsKey(names.getIndexFileName()))) {
      requireAtomicReplacement();
    }
    List<WrittenFile> written = writer.writeFiles(plan.stream().map(List::of).toList());
    List<WrittenFile> interimCopies =
        count > 1 && takesOldNames ? createInterimCopies(written, writer) : List.of();
    for (int i = 0; i < count; i++) {
      files.put(fileNames.get(i), written.get(i));
      if (!interimCopies.isEmpty()) {
        interimFiles.put(
            names.getJobShardFileName(i + 1, count, directory.getJobId()), interimCopies.get(i));
      }
    }
    return Stream.concat(written.stream(), interimCopies.stream()).toList();
  }

  private void requireAtomicReplacement() throws IOException {
    if (!directory.fileSystem().replacesAtomically()) {
      throw new IllegalArgumentException(
          "cannot overwrite "
              + directory.path()
              + " safely, since this file system cannot replace a file in one step; write to a new"
              + " directory");
    }
  }

  /** Uses hard links or the store's own copies, and otherwise writes the shards again. */
  private List<WrittenFile> createInterimCopies(List<WrittenFile> shards, FileWriter writer)
      throws IOException {
    AtomicInteger linkCount = new AtomicInteger();
    directory.forEach(
        shards,
        shard -> {
          if (directory.fileSystem().createLink(shard.path(), shard.path() + "-link")) {
            linkCount.incrementAndGet();
          }
        });
    return linkCount.get() == shards.size()
        ? shards.stream()
            .map(shard -> new WrittenFile(shard.path() + "-link", shard.plan()))
            .toList()
        : writer.copyFiles(shards, "-copy-");
  }

  @Override
  public List<String> prepareCommit() throws IOException {
    List<String> commitFiles = new ArrayList<>();
    Map<String, Long> added = new TreeMap<>();
    Stream.of(files, interimFiles)
        .forEach(filesByName ->
            filesByName.forEach((name, file) -> added.put(name, file.plan().getLength())));
    if (!isSingle()) {
      byte[] index = encodeIndex(files);
      added.put(names.getIndexFileName(), (long) index.length);
      commitFiles.add(directory.writeCommitFile(INDEX, index, getIndexCreateOptions()));
    }
    if (!interimFiles.isEmpty()) {
      commitFiles.add(
          directory.writeCommitFile(
              INTERIM_INDEX, encodeIndex(interimFiles), getIndexCreateOptions()));
    }
    if (needsRecord()) {
      byte[] record = new PendingWrite(oldFileLengths, added).encode();
      commitFiles.add(
          directory.writeCommitFile(
              RECORD, record, new OutputFileSystem.CreateOptions(true, null)));
    }
    return commitFiles;
  }

  @Override
  public void removeUncommittedFiles() throws IOException {
    // The record goes last, since it is all that marks the others as uncommitted.
    directory.removeFiles(
        uncommittedNames.stream()
            .filter(name -> !name.equals(names.getPendingFileName()))
            .toList());
    if (uncommittedNames.contains(names.getPendingFileName())) {
      directory.sync();
      directory.removeFiles(List.of(names.getPendingFileName()));
    }
  }

  @Override
  public void commit(Threads.IoRunnable onCommitted) throws IOException {
    removeUncommittedFiles();
    if (needsRecord()) {
      directory.publishFile(directory.getCommitFilePath(RECORD), names.getPendingFileName());
      directory.sync();
    }
    Set<String> stale = new TreeSet<>(oldFileLengths.keySet());
    if (isSingle()) {
      if (oldFileLengths.containsKey(names.getSingleFileName())) {
        // The old index may name the very file that is about to change.
        removeIfStale(stale, names.getIndexFileName());
      }
      publishFiles(files);
      onCommitted.run();
      removeIfStale(stale, names.getIndexFileName());
    } else {
      publishFiles(interimFiles.isEmpty() ? files : interimFiles);
      publishIndex(interimFiles.isEmpty() ? INDEX : INTERIM_INDEX);
      stale.remove(names.getIndexFileName());
      if (stale.contains(names.getSingleFileName())) {
        directory.sync();
      }
      removeIfStale(stale, names.getSingleFileName());
      onCommitted.run();
      if (!interimFiles.isEmpty()) {
        publishFiles(files);
        publishIndex(INDEX);
        directory.sync();
      }
    }
    stale.removeAll(files.keySet());
    stale.addAll(interimFiles.keySet());
    directory.removeFiles(List.copyOf(stale));
    if (needsRecord()) {
      directory.sync();
      directory.removeFiles(List.of(names.getPendingFileName()));
      directory.sync();
    }
  }

  private void removeIfStale(Set<String> stale, String name) throws IOException {
    directory.removeFiles(stale.remove(name) ? List.of(name) : List.of());
  }

  private void publishFiles(Map<String, WrittenFile> filesByName) throws IOException {
    directory.forEach(
        List.copyOf(filesByName.entrySet()),
        file -> directory.publishFile(file.getValue().path(), file.getKey()));
  }

  private void publishIndex(String commitFile) throws IOException {
    // After a power loss, an index must not name shards that are missing.
    directory.sync();
    directory.publishFile(directory.getCommitFilePath(commitFile), names.getIndexFileName());
  }

  private boolean isSingle() {
    return files.size() == 1;
  }

  /** A single file that replaces nothing, or only a file of its name, commits in one step. */
  private boolean needsRecord() {
    return !isSingle() || !files.keySet().containsAll(oldFileLengths.keySet());
  }

  private OutputFileSystem.CreateOptions getIndexCreateOptions() {
    return new OutputFileSystem.CreateOptions(
        true,
        oldFileLengths.containsKey(names.getIndexFileName())
            ? directory.resolvePath(names.getIndexFileName())
            : null);
  }

  private static byte[] encodeIndex(Map<String, WrittenFile> shards) throws IOException {
    Map<String, String> shardOfTensor = new LinkedHashMap<>();
    shards.forEach((name, file) ->
        file.plan().tensors().forEach(tensor -> shardOfTensor.put(tensor.name(), name)));
    long total =
        shards.values().stream()
            .mapToLong(file -> PlannedFile.sumDataBytes(file.plan().tensors()))
            .sum();
    return new ShardIndex(shardOfTensor, total).encode();
  }
}
