package io.tensorckpt.format.onnx;

import io.tensorckpt.format.HeaderContext;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import java.io.IOException;

/** A tensor found in a graph. Its name is not yet unique. */
record GraphTensor(String name, Source source) {
  /** A parsed message. It is validated only after the tensor's final name is known. */
  sealed interface Source permits TensorProto, SparseTensorProto, AttributeConstant {
    ResolvedTensor resolve(HeaderContext context) throws IOException;

    default void addReferencedFiles(HeaderContext context) throws IOException {}
  }

  record ResolvedTensor(DType dtype, Shape shape, ByteSource data, StoredFile dataFile) {}
}
