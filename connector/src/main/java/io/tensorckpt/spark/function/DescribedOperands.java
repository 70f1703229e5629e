package io.tensorckpt.spark.function;

import io.tensorckpt.kernel.ConstantOperand;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.spark.exec.Serialized;
import io.tensorckpt.spark.scan.StoredTensor;
import io.tensorckpt.tensor.TensorType;
import java.nio.ByteBuffer;
import java.util.HashMap;
import java.util.HashSet;
import java.util.Map;
import java.util.Set;

/**
 * Resolves the arguments of one call in a plan whose {@code data} holds a {@link StoredTensor} or
 * the handle of {@link InternedBytes}. A stored tensor that recurs, as a broadcast weight does,
 * becomes a constant, so that it is read and packed once.
 */
final class DescribedOperands {
  private static final int MAX_TRACKED_COUNT = 1024;

  private record Key(ByteBuffer payload, TensorType type) {}

  private final Set<Key> seen = new HashSet<>();
  private final Map<Key, ConstantOperand> constants = new HashMap<>();

  /** Returns a {@link ConstantOperand}, or else the {@link TensorDescriptor} of a local tensor. */
  Object resolve(byte[] payload, TensorType type) {
    Key key = new Key(ByteBuffer.wrap(payload), type);
    ConstantOperand constant = constants.get(key);
    if (constant != null) {
      return constant;
    }
    if (seen.size() == MAX_TRACKED_COUNT) {
      seen.clear();
      constants.clear();
    }
    boolean isFirstUse = seen.add(key);
    if (InternedBytes.isHandle(payload)) {
      return addConstant(key, InternedBytes.toConstant(payload, type));
    }
    StoredTensor stored = Serialized.deserialize(payload);
    ByteSource data = stored.descriptor().data();
    TensorDescriptor tensor = stored.descriptor().withData(type.dtype(), type.shape(), data);
    if (data.isLocal() && (isFirstUse || !ConstantOperand.canCache(data.length()))) {
      return tensor;
    }
    return addConstant(key, new StoredTensor(tensor, stored.scopes()).toConstant());
  }

  private ConstantOperand addConstant(Key key, ConstantOperand constant) {
    constants.put(key, constant);
    return constant;
  }
}
