package io.tensorckpt.transform;

import io.tensorckpt.checkpoint.NameTree;
import io.tensorckpt.format.HuggingFaceNameMapper;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import java.util.List;

/** The renaming transforms that have no parameters. */
public enum Renaming implements Transform {
  /** Restores the names and layouts of the Hugging Face model from which a file was exported. */
  ORIGINAL_NAMES,
  /** Renumbers list indices from 0, without gaps. */
  RENUMBER;

  @Override
  public List<TensorDescriptor> apply(List<TensorDescriptor> tensors, Context context) {
    if (this == ORIGINAL_NAMES) {
      HuggingFaceNameMapper names = context.checkpoint().hubNames();
      if (names == null) {
        return tensors;
      }
      names.checkSettings(context.configs()::isIgnored);
      return UnknownHeaderKeys.markUndecoded(
          Transforms.requireDistinctNames(
              names.withoutSettings(context.configs()::isIgnored).restore(tensors)),
          context);
    }
    NameTree<TensorDescriptor> tree = new NameTree<>();
    tensors.forEach(tensor -> tree.put(tensor.name(), tensor));
    return Transforms.mapTensors(tensors, tensor -> tensor.withName(tree.renumber(tensor.name())));
  }

  @Override
  public boolean changesNames() {
    return true;
  }
}
