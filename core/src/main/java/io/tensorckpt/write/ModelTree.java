package io.tensorckpt.write;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.checkpoint.DiscoveryResult;
import io.tensorckpt.checkpoint.FileScanResult;
import io.tensorckpt.checkpoint.NaturalOrder;
import io.tensorckpt.format.index.CheckpointFileNames;
import io.tensorckpt.io.PathUtils;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;

/**
 * Decides which of the checkpoints below a directory are models to convert, as their loaders would.
 *
 * @param leftOut the reason, by path
 */
record ModelTree(List<Checkpoint> models, Map<String, String> leftOut) {
  /** The formats that loaders take a model's weights from, in the order that they try them. */
  private static final List<String> LOADER_FORMATS = List.of("safetensors", "pytorch");

  static ModelTree of(DiscoveryResult found) {
    ModelTree tree = new ModelTree(new ArrayList<>(), new TreeMap<>(NaturalOrder::compare));
    Set<String> modelDirectories = new HashSet<>();
    found.checkpoints().stream()
        .filter(candidate ->
            LOADER_FORMATS.contains(candidate.format()) && stemOf(candidate).isKnownToLoaders())
        .forEach(candidate -> modelDirectories.add(candidate.directory()));
    Map<String, Checkpoint> selectedByStem = new HashMap<>();
    List<Checkpoint> preferred = new ArrayList<>(found.checkpoints());
    preferred.sort(Comparator.comparingInt(ModelTree::getPreferenceRank));
    for (Checkpoint checkpoint : preferred) {
      String stemPath = PathUtils.resolve(checkpoint.directory(), stemOf(checkpoint).stem());
      Checkpoint preferredCopy = selectedByStem.get(stemPath);
      if (found.checkpoints().size() == 1 || checkpoint.files().isEmpty()) {
        tree.models.add(checkpoint);
      } else if (checkpoint.isTrainingState()) {
        tree.leftOut.put(checkpoint.path(), "training state");
      } else if (preferredCopy != null) {
        tree.leftOut.put(checkpoint.path(), "loaders prefer " + preferredCopy.fileName());
      } else if (checkpoint.failure() == null && checkpoint.tensors().isEmpty()) {
        tree.leftOut.put(checkpoint.path(), "no tensors");
      } else if (isExport(checkpoint, modelDirectories)) {
        tree.leftOut.put(checkpoint.path(), "an export or data that comes with a model");
      } else {
        selectedByStem.put(stemPath, checkpoint);
        tree.models.add(checkpoint);
      }
    }
    found.skippedFiles().stream()
        .filter(FileScanResult::hasUnreadWeights)
        .forEach(file ->
            tree.leftOut.put(
                file.file().path(),
                file.status() == FileScanResult.Status.COPY
                    ? "another framework's copy"
                    : "an unsupported format"));
    tree.models.sort(Comparator.comparing(Checkpoint::path, NaturalOrder::compare));
    return tree;
  }

  static CheckpointFileNames stemOf(Checkpoint checkpoint) {
    boolean isNamedByFormat =
        checkpoint.isJoined()
            || Set.of("dcp", "orbax", "tensorflow").contains(checkpoint.format())
            || checkpoint.fileName().startsWith("__");
    return isNamedByFormat || checkpoint.fileName().isEmpty()
        ? CheckpointFileNames.MODEL
        : CheckpointFileNames.of(checkpoint.fileName());
  }

  /** Ranks by file name, so that a damaged file is not skipped in favor of an older copy. */
  private static int getPreferenceRank(Checkpoint checkpoint) {
    String name = checkpoint.fileName();
    if (name.contains(CheckpointFileNames.EXTENSION)) {
      return name.endsWith(".json") ? 1 : 0;
    }
    return LOADER_FORMATS.contains(checkpoint.format()) ? 2 : 3;
  }

  private static boolean isExport(Checkpoint checkpoint, Set<String> modelDirectories) {
    return Set.of("onnx", "gguf", "numpy", "tflite").contains(checkpoint.format())
        && PathUtils.listAncestors(checkpoint.directory() + "/")
            .anyMatch(modelDirectories::contains);
  }
}
