package io.tensorckpt.write;

import io.tensorckpt.format.megatron.MegatronModel;
import io.tensorckpt.format.tokenizer.TokenizerFile;
import io.tensorckpt.io.FileAccess;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.InvalidDataException;
import java.util.List;
import java.util.function.Function;

/**
 * Rejects a Megatron conversion that would drop the rows of real tokens. Megatron sizes the
 * embedding by the tokenizer, and does not check the setting {@code vocab_size} against it.
 */
public final class VocabularyCheck {
  private VocabularyCheck() {}

  /**
   * Throws if the tokenizer in {@code sidecars} has more tokens than a mapped embedding has rows.
   */
  public static void requireTokenRows(
      List<TensorDescriptor> tensors,
      Function<TensorDescriptor, String> getStoredName,
      SidecarFiles sidecars,
      FileAccess access) {
    for (TensorDescriptor tensor : tensors) {
      if (!MegatronModel.isMappedEmbedding(tensor, getStoredName.apply(tensor))) {
        continue;
      }
      int tokenCount =
          TokenizerFile.select(sidecars.files()).map(it -> it.countTokens(access)).orElse(0);
      if (tokenCount > tensor.shape().dim(0)) {
        throw InvalidDataException.invalidArgument(
            "the tokenizer has %d tokens, but %s has %d rows."
                + " If Megatron's vocab_size cut the others, set ignoreConfigKeys=vocab_size",
            tokenCount, tensor.name(), tensor.shape().dim(0));
      }
    }
  }
}
