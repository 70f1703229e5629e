package io.tensorckpt.diff;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.format.ConfigFiles;
import io.tensorckpt.format.megatron.MegatronModel;
import io.tensorckpt.source.descriptor.TensorDescriptor;

/**
 * Drops the vocabulary padding that a converter has dropped. Megatron's settings often omit {@code
 * vocab_size}, so only the converted model's tokenizer shows which rows are padding.
 */
public final class MegatronPadding {
  private MegatronPadding() {}

  /** Returns {@code match} without the Megatron side's extra rows, if no token uses them. */
  public static Match trimRows(
      Match match, Checkpoint loaded, Checkpoint base, ConfigFiles configs) {
    TensorDescriptor tensor = match.loaded();
    TensorDescriptor baseTensor = match.base();
    if (tensor == null
        || baseTensor == null
        || !tensor.shape().differsOnlyInRowCount(baseTensor.shape())) {
      return match;
    }
    long rowCount = Math.min(tensor.shape().dim(0), baseTensor.shape().dim(0));
    if (tensor.shape().dim(0) > rowCount && isPadded(tensor, rowCount, loaded, base, configs)) {
      return new Match(tensor.sliceRows(0, rowCount), baseTensor, match.rule());
    } else if (baseTensor.shape().dim(0) > rowCount
        && isPadded(baseTensor, rowCount, base, loaded, configs)) {
      return new Match(tensor, baseTensor.sliceRows(0, rowCount), match.rule());
    }
    return match;
  }

  private static boolean isPadded(
      TensorDescriptor tensor,
      long rowCount,
      Checkpoint source,
      Checkpoint converted,
      ConfigFiles configs) {
    if (!(source.hubNames() instanceof MegatronModel model)
        || !model.isPaddedFrom(tensor, rowCount)) {
      return false;
    }
    int tokenCount = TokenizerFiles.of(converted.directory(), configs).countTokens();
    return tokenCount > 0 && tokenCount <= rowCount;
  }
}
