package io.tensorckpt.format.onnx;

import io.tensorckpt.format.DeclaredQuantization;
import io.tensorckpt.format.HuggingFaceNameMapper;
import io.tensorckpt.source.descriptor.DecodingFailure;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import java.io.Serializable;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/** Maps the stored name of each tensor that the export renamed or transposed to its original. */
record OnnxNameMapper(Map<String, Original> originals, List<DeclaredQuantization> quantizations)
    implements HuggingFaceNameMapper {
  /**
   * @param axis for scales and zero points, the quantization axis of the restored weight
   * @param undecodedReason why the quantized values cannot be decoded, or null if they can
   */
  record Original(
      String name, boolean transposed, @Nullable Long axis, @Nullable String undecodedReason)
      implements Serializable {}

  @Override
  public List<TensorDescriptor> restore(List<TensorDescriptor> tensors) {
    List<TensorDescriptor> restored = tensors.stream().map(this::restore).toList();
    Map<String, TensorDescriptor> byName = new HashMap<>();
    restored.forEach(tensor -> byName.put(tensor.name(), tensor));
    return restored.stream().map(tensor -> reshapeToQuantizationAxis(tensor, byName)).toList();
  }

  @Override
  public List<DeclaredQuantization> listQuantizations() {
    return quantizations;
  }

  private TensorDescriptor restore(TensorDescriptor tensor) {
    Original original = originals.get(tensor.name());
    if (original == null) {
      return tensor;
    }
    DType dtype = tensor.dtype();
    if (original.transposed
        && (tensor.shape().rank() != 2 || dtype.unitElements() != 1 || dtype == DType.STRING)) {
      return tensor;
    }
    TensorDescriptor restored =
        (original.transposed ? tensor.transpose() : tensor).withName(original.name);
    String undecodedReason = original.undecodedReason;
    return undecodedReason == null || dtype.isFloating()
        ? restored
        : restored.withDecodingFailure(new DecodingFailure(undecodedReason, tensor.data()));
  }

  /** Reshapes a vector of scales to its weight's rank, so that its axis is unambiguous. */
  private TensorDescriptor reshapeToQuantizationAxis(
      TensorDescriptor tensor, Map<String, TensorDescriptor> byName) {
    Original original = originals.get(tensor.storedName());
    Long axis = original == null ? null : original.axis;
    TensorDescriptor weight =
        axis == null
            ? null
            : byName.get(tensor.name().substring(0, tensor.name().lastIndexOf('.')));
    if (axis == null
        || weight == null
        || weight.shape().rank() < 2
        || tensor.shape().rank() != 1
        || tensor.numel() == 1) {
      return tensor;
    }
    long[] dims = new long[weight.shape().rank()];
    Arrays.fill(dims, 1);
    dims[Math.floorMod(axis, dims.length)] = tensor.numel();
    return tensor.withData(tensor.dtype(), Shape.of(dims), tensor.data());
  }
}
