package io.tensorckpt.checkpoint;

import io.tensorckpt.format.HuggingFaceNameMapper;
import io.tensorckpt.format.index.ShardName;
import io.tensorckpt.format.megatron.MegatronFileNames;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import java.util.Collections;
import java.util.IdentityHashMap;
import java.util.List;
import java.util.Objects;
import java.util.Set;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/**
 * The files of one model, adapter or training state, and their tensors.
 *
 * @param path the path that loads this checkpoint alone
 * @param isTrainingState whether it holds only training state, such as an optimizer or a scheduler
 * @param inspections the parsed files, starting with the entry file
 * @param files the parsed files and the files that they reference
 * @param storedTensors the tensors as the files hold them, before ranks are merged
 * @param untransformedTensors the tensors of its readable files before any transform, in file order
 * @param readableTensors the tensors of its readable files after the transforms
 * @param failures one for each corrupt or missing file
 */
public record Checkpoint(
    String path,
    Role role,
    boolean isTrainingState,
    List<FileScanResult> inspections,
    List<StoredFile> files,
    List<TensorDescriptor> storedTensors,
    List<TensorDescriptor> untransformedTensors,
    List<TensorDescriptor> readableTensors,
    List<FileReadException> failures) {

  /** Creates a checkpoint, and assigns its role and the role of each tensor. */
  static Checkpoint of(
      String path,
      List<FileScanResult> inspections,
      List<StoredFile> files,
      List<TensorDescriptor> tensors,
      List<FileReadException> failures) {
    String fileName = getFileName(path, files);
    // The model of a ZeRO save stays a model when only its optimizer files are left.
    boolean isZeroModel =
        !files.isEmpty()
            && RankSet.of(files.get(0))
                .filter(set -> set.kind() == RankSet.Kind.ZERO && set.glob().equals(path))
                .isPresent();
    Classification roles =
        Classification.of(tensors, isZeroModel ? "" : fileName, !failures.isEmpty());
    return of(path, roles, inspections, files, failures);
  }

  /** Creates a checkpoint whose roles are already assigned. */
  static Checkpoint of(
      String path,
      Classification roles,
      List<FileScanResult> inspections,
      List<StoredFile> files,
      List<FileReadException> failures) {
    List<TensorDescriptor> tensors = roles.tensors();
    List<TensorDescriptor> stored =
        inspections.stream()
            .filter(it -> it.error() == null)
            .flatMap(it -> it.metadata().tensors().stream())
            .toList();
    if (hasSameTensors(stored, tensors)) {
      stored = tensors;
    } else if (roles.isTrainingState()) {
      stored = Classification.ofState(roles.role(), stored).tensors();
    } else {
      stored = Classification.flagState(stored);
    }
    return new Checkpoint(
        path,
        roles.role(),
        roles.isTrainingState(),
        inspections,
        files,
        stored,
        tensors,
        tensors,
        failures);
  }

  @SuppressWarnings("ReferenceEquality") // Comparing sources by value is slower.
  private static boolean hasSameTensors(List<TensorDescriptor> left, List<TensorDescriptor> right) {
    return left.size() == right.size()
        && IntStream.range(0, left.size())
            .allMatch(i ->
                left.get(i).data() == right.get(i).data()
                    && left.get(i).name().equals(right.get(i).name()));
  }

  /** Returns the transformed tensors, or an empty list if there is a failure. */
  public List<TensorDescriptor> tensors() {
    return failures.isEmpty() ? readableTensors : List.of();
  }

  /** Returns the first failure, or null if there is none. */
  public @Nullable FileReadException failure() {
    return failures.isEmpty() ? null : failures.get(0);
  }

  /** Returns the duplicates of tensors in shards that the index does not map them to. */
  public List<TensorDescriptor> listShadowedTensors() {
    if (isJoined()) {
      return List.of();
    }
    Set<ByteSource> usedSources = Collections.newSetFromMap(new IdentityHashMap<>());
    untransformedTensors.forEach(tensor -> usedSources.add(tensor.data()));
    return storedTensors().stream().filter(tensor -> !usedSources.contains(tensor.data())).toList();
  }

  public @Nullable HuggingFaceNameMapper hubNames() {
    // An Ollama manifest has no mapping, and its model has.
    return inspections.stream()
        .map(it -> it.metadata().nameMapper())
        .filter(Objects::nonNull)
        .findFirst()
        .orElse(null);
  }

  /** Returns the directory of the entry file, or the one that holds the files of all ranks. */
  public String directory() {
    if (files.isEmpty()) {
      return path;
    }
    StoredFile entryFile = files.get(0);
    return path.endsWith(MegatronFileNames.RANK_GLOB)
        ? PathUtils.getParent(entryFile.parentDirectory())
        : entryFile.parentDirectory();
  }

  /** Returns the name of the entry file, or "" if the checkpoint's path is a directory. */
  public String fileName() {
    return getFileName(path, files);
  }

  private static String getFileName(String path, List<StoredFile> files) {
    boolean isDirectory =
        files.isEmpty()
            || path.equals(files.get(0).parentDirectory())
            || PaddleVariableGrouping.isVariablesPath(path);
    return isDirectory ? "" : files.get(0).name();
  }

  /** Returns whether its tensors were merged from the files of several ranks. */
  public boolean isJoined() {
    return !files.isEmpty()
        && RankSet.of(files.get(0)).filter(set -> set.listPaths().contains(path)).isPresent();
  }

  /** Returns whether it consists of numbered shards without an index. */
  public boolean isUnindexed() {
    return !files.isEmpty() && ShardName.of(files.get(0)).isPresent();
  }

  /** Returns whether it is a single shard of a numbered set, or the unmerged slice of one rank. */
  public boolean isPartial() {
    return (isUnindexed() && files.size() == 1) || !RankLabels.getRankLabel(this).isEmpty();
  }

  /** Returns the format of the files that hold the tensors, or "" if it is unknown. */
  public String format() {
    String last = inspections.isEmpty() ? null : inspections.get(inspections.size() - 1).format();
    return last == null ? "" : last;
  }

  public Checkpoint withTensors(List<TensorDescriptor> newTensors) {
    return new Checkpoint(
        path,
        role,
        isTrainingState,
        inspections,
        files,
        storedTensors,
        untransformedTensors,
        newTensors,
        failures);
  }

  /**
   * Returns a failed copy without tensors. An earlier failure takes precedence, as the likely
   * cause.
   */
  public Checkpoint withFailure(FileReadException failure) {
    return new Checkpoint(
        path,
        role,
        isTrainingState,
        inspections,
        files,
        storedTensors,
        untransformedTensors,
        List.of(),
        failures.isEmpty() ? List.of(failure) : failures);
  }
}
