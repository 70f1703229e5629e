package io.tensorckpt.checkpoint.distributed;

import io.tensorckpt.format.FileMetadata;
import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.LinkedHashMap;
import java.util.Map;

/** One rank's file and its parsed header. */
public record RankFile(StoredFile file, FileMetadata contents) {
  Map<String, TensorDescriptor> indexTensorsByName() {
    Map<String, TensorDescriptor> tensors = new LinkedHashMap<>();
    contents.tensors().forEach(tensor -> tensors.put(tensor.name(), tensor));
    return tensors;
  }

  /** Reads the first {@code maxLength} bytes of {@code tensor}, or all of a shorter one. */
  static ByteBuffer readPrefix(TensorDescriptor tensor, int maxLength, FileAccess access) {
    try (ReadSession session = new ReadSession(access)) {
      return tensor.data().read(session, 0, (int) Math.min(maxLength, tensor.data().length()));
    } catch (IOException e) {
      throw tensor.wrapReadFailure(e);
    }
  }
}
