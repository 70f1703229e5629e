package io.tensorckpt.format.pickle;

import io.tensorckpt.format.HeaderContext;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;

/** A tensor that has no name yet. */
public record UnnamedTensor(DType dtype, Shape shape, ByteSource data) {
  /** Adds the tensor as {@code name}, with a suffix such as {@code #2} if that name is in use. */
  public void addTo(HeaderContext context, String name, StoredFile dataFile) {
    context.output().addTensor(context.output().makeUniqueName(name), dtype, shape, data, dataFile);
  }
}
