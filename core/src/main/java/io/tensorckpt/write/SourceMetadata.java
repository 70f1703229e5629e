package io.tensorckpt.write;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.checkpoint.Embeddings;
import io.tensorckpt.format.index.CheckpointFileNames;
import io.tensorckpt.format.safetensors.SafetensorsFormat;
import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.transform.compute.TaggedSource.Tag;
import java.io.IOException;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * What a write carries over from the files that its tensors were read from.
 *
 * @param names the stem of those files if a loader depends on it, else the default stem
 * @param metadata the entries of {@code __metadata__} on which they do not disagree
 * @param files the files that list the tensors
 * @param mergedAdapter the weights of an adapter that is merged into a model, if there is one
 * @param untiedHeadNames the heads that a transform has untied from the embedding
 */
public record SourceMetadata(
    CheckpointFileNames names,
    Map<String, String> metadata,
    Set<StoredFile> files,
    @Nullable StoredFile mergedAdapter,
    Set<String> untiedHeadNames) {
  /** Lists the tensors whose classes torchao describes in the metadata, each under its name. */
  private static final String TORCHAO_NAMES_KEY = "tensor_names";

  public static final SourceMetadata UNKNOWN =
      new SourceMetadata(CheckpointFileNames.MODEL, Map.of(), Set.of(), null, Set.of());

  /** Fails for a tensor that should have been decoded and was not, and for damaged input. */
  public static SourceMetadata of(List<TensorDescriptor> tensors, FileAccess access)
      throws IOException {
    Set<StoredFile> files = new LinkedHashSet<>();
    for (TensorDescriptor tensor : tensors) {
      try {
        tensor.requireDecoded();
      } catch (InvalidDataException e) {
        throw tensor.wrapReadFailure(e);
      }
      files.add(tensor.file());
    }
    List<CheckpointFileNames> stems =
        files.stream().map(file -> CheckpointFileNames.of(file.name())).distinct().toList();
    boolean isKept = stems.size() == 1 && stems.get(0).isKnownToLoaders();
    Set<StoredFile> inputFiles = listInputFiles(tensors);
    InputValidator.validate(tensors, inputFiles, access);
    StoredFile adapter = findMergedAdapter(files, inputFiles, access);
    return new SourceMetadata(
        isKept ? stems.get(0) : CheckpointFileNames.MODEL,
        mergeMetadata(tensors, files, access),
        files,
        adapter,
        tensors.stream()
            .filter(tensor ->
                Embeddings.isHead(tensor.name()) && Tag.UNTIED_HEAD.isAttachedTo(tensor.data()))
            .map(TensorDescriptor::name)
            .collect(Collectors.toSet()));
  }

  private static @Nullable StoredFile findMergedAdapter(
      Set<StoredFile> files, Set<StoredFile> inputFiles, FileAccess access) {
    List<StoredFile> candidates =
        inputFiles.stream()
            .filter(file -> !CheckpointFileNames.of(file.name()).isDescribedByConfig())
            .toList();
    if (candidates.isEmpty() || inputFiles.size() == 1) {
      return null;
    }
    List<String> configPaths =
        candidates.stream()
            .map(file -> PathUtils.resolve(file.parentDirectory(), SidecarNames.ADAPTER_CONFIG))
            .distinct()
            .toList();
    Set<String> directories =
        access.findExistingFiles(configPaths).stream()
            .map(StoredFile::parentDirectory)
            .collect(Collectors.toSet());
    List<StoredFile> adapters =
        candidates.stream().filter(file -> directories.contains(file.parentDirectory())).toList();
    // If only adapters list the tensors, the output is itself an adapter.
    return adapters.isEmpty() || adapters.containsAll(files) ? null : adapters.get(0);
  }

  /** Returns every file that the values of {@code tensors} are read from. */
  static Set<StoredFile> listInputFiles(List<TensorDescriptor> tensors) {
    Set<StoredFile> inputFiles = new LinkedHashSet<>();
    for (TensorDescriptor tensor : tensors) {
      tensor
          .data()
          .collectFileRanges(0, tensor.data().length(), range -> inputFiles.add(range.file()));
    }
    return inputFiles;
  }

  /** Returns a copy whose metadata records that the output is the result of {@code stamp}. */
  public SourceMetadata withStamp(TransformStamp stamp) {
    Map<String, String> stamped = new LinkedHashMap<>(metadata);
    stamped.put(TransformStamp.METADATA_KEY, stamp.encode());
    return new SourceMetadata(names, stamped, files, mergedAdapter, untiedHeadNames);
  }

  /** Returns whether a write carries over the same from both. The writer sets {@code format}. */
  public boolean isEquivalentTo(SourceMetadata other) {
    return names.equals(other.names)
        && Objects.equals(mergedAdapter, other.mergedAdapter)
        && untiedHeadNames.equals(other.untiedHeadNames)
        && Stream.concat(metadata.keySet().stream(), other.metadata.keySet().stream())
            .allMatch(key ->
                key.equals("format") || Objects.equals(metadata.get(key), other.metadata.get(key)));
  }

  /** Returns the GGUF checkpoints, as stored, that the tensors come from. */
  public List<Checkpoint> findGgufCheckpoints(FileAccess access) throws IOException {
    return InputValidator.findGgufCheckpoints(files, access);
  }

  /** Returns {@code written} with the tags that tensors lose when Spark stages them as rows. */
  List<TensorDescriptor> restoreTags(List<TensorDescriptor> written) {
    return written.stream()
        .map(tensor ->
            untiedHeadNames.contains(tensor.name()) ? Tag.UNTIED_HEAD.attachTo(tensor) : tensor)
        .toList();
  }

  /** Returns whether a model that the tensors come from lies in {@code directory}. */
  boolean hasModelIn(String directory, FileAccess access) throws IOException {
    for (StoredFile file : files) {
      if (!CheckpointFileNames.of(file.name()).isAdapter()
          && access.isSameDirectory(file.parentDirectory(), directory)) {
        return true;
      }
    }
    return false;
  }

  private static Map<String, String> mergeMetadata(
      List<TensorDescriptor> tensors, Set<StoredFile> files, FileAccess access) {
    Map<String, String> metadata = new LinkedHashMap<>();
    Set<String> conflictingKeys = new HashSet<>();
    for (Map<String, String> entries :
        SafetensorsFormat.readUserMetadata(List.copyOf(files), access)) {
      entries.forEach((key, value) -> {
        if (!value.equals(metadata.computeIfAbsent(key, absent -> value))) {
          conflictingKeys.add(key);
        }
      });
    }
    metadata.keySet().removeAll(conflictingKeys);
    // These keys describe the input files, and are not true of the output.
    metadata.remove(SafetensorsFormat.SHARDING_KEY);
    metadata.remove(TransformStamp.METADATA_KEY);
    if (metadata.containsKey(TORCHAO_NAMES_KEY)
        && tensors.stream().noneMatch(it -> it.name().endsWith("_qdata"))) {
      metadata.remove(TORCHAO_NAMES_KEY);
      metadata.values().removeIf(value -> value.startsWith("{\"_type\":"));
    }
    return metadata;
  }

  /**
   * Whether the tensors come from the checkpoint that the target's files are, or will stand for.
   */
  public boolean isStoredAt(WriteTarget target, FileAccess access) throws IOException {
    for (StoredFile file : files) {
      if (!CheckpointFileNames.of(file.name()).equals(target.names())
          || !access.isSameDirectory(file.parentDirectory(), target.directory())) {
        return false;
      }
    }
    return !files.isEmpty();
  }
}
