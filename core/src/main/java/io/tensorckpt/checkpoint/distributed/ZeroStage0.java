package io.tensorckpt.checkpoint.distributed;

import io.tensorckpt.format.ZeroLayout;
import io.tensorckpt.format.deepspeed.DeepSpeedFileNames;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import java.util.List;

/** DeepSpeed without partitioning: one file holds the whole module and the optimizer. */
public final class ZeroStage0 {
  private ZeroStage0() {}

  /** Returns whether {@code file} is DeepSpeed's model file, saved without model parallelism. */
  public static boolean holdsWholeModel(RankFile file) {
    ZeroLayout layout = file.contents().zeroLayout();
    return layout != null
        && layout.modelParallelSize() == 1
        && file.file().name().equals(DeepSpeedFileNames.FIRST_MODEL_FILE)
        && file.contents().tensors().stream().anyMatch(ZeroStage0::isInModule);
  }

  /** Returns the module's tensors under their own names, in the training precision. */
  public static List<TensorDescriptor> getWeights(RankFile file) {
    return file.contents().tensors().stream()
        .filter(ZeroStage0::isInModule)
        .map(it -> ZeroMerger.withStoredName(it.name().substring(ZeroMerger.MODULE.length()), it))
        .toList();
  }

  /** Returns the other tensors, except for the second copy of the frozen weights. */
  public static List<TensorDescriptor> getTrainingState(RankFile file) {
    return file.contents().tensors().stream()
        .filter(it -> !isInModule(it) && !it.name().startsWith(ZeroMerger.FROZEN))
        .toList();
  }

  private static boolean isInModule(TensorDescriptor tensor) {
    return tensor.name().startsWith(ZeroMerger.MODULE);
  }
}
