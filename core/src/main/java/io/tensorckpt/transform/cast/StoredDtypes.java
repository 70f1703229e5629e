package io.tensorckpt.transform.cast;

import io.tensorckpt.codec.Overflow;
import io.tensorckpt.source.descriptor.ConvertedSource;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.transform.Transform;
import io.tensorckpt.transform.Transforms;
import io.tensorckpt.transform.compute.TaggedSource.Tag;
import io.tensorckpt.transform.quant.QuantizedWeight;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/** Gives computed tensors the dtypes of the stored ones that they replace. */
public record StoredDtypes(Overflow overflow) implements Transform {
  @Override
  public List<TensorDescriptor> apply(List<TensorDescriptor> tensors, Context context) {
    Map<String, DType> dtypesByName = new HashMap<>();
    context
        .checkpoint()
        .untransformedTensors()
        .forEach(tensor -> dtypesByName.put(tensor.storedName(), tensor.dtype()));
    QuantizedWeight.findAll(context.checkpoint().untransformedTensors())
        .forEach(weight -> dtypesByName.remove(weight.codes().storedName()));
    return Transforms.mapTensors(
        tensors,
        tensor -> {
          DType storedDtype = dtypesByName.getOrDefault(tensor.storedName(), tensor.dtype());
          return storedDtype.kind() == DType.Kind.FLOAT
                  && tensor.dtype().isFloating()
                  && !isScaledFactor(tensor)
              ? tensor.withData(
                  storedDtype, tensor.shape(), ConvertedSource.of(tensor, storedDtype, overflow))
              : tensor;
        });
  }

  /** Rounding the factors of a sum of adapters would make the sum inexact. */
  private static boolean isScaledFactor(TensorDescriptor tensor) {
    return tensor.name().contains(".lora_") && Tag.UNIT_SCALE_LORA.isAttachedTo(tensor.data());
  }
}
