package io.tensorckpt.write;

import io.tensorckpt.source.descriptor.TensorDescriptor;
import java.io.Serializable;
import java.util.List;

/** A header and then the tensors' data, in a file whose path ends in an attempt's number. */
record PlannedFile(String prefix, byte[] header, List<TensorDescriptor> tensors)
    implements Serializable {
  String getPath(long attempt) {
    return prefix + attempt;
  }

  long getLength() {
    return header.length + sumDataBytes(tensors);
  }

  static long sumDataBytes(List<TensorDescriptor> tensors) {
    return tensors.stream().mapToLong(tensor -> tensor.data().length()).sum();
  }
}
