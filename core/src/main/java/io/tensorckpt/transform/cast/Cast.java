package io.tensorckpt.transform.cast;

import io.tensorckpt.codec.Overflow;
import io.tensorckpt.source.descriptor.ConvertedSource;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.transform.Select;
import io.tensorckpt.transform.Transform;
import io.tensorckpt.transform.Transforms;
import io.tensorckpt.transform.UnknownHeaderKeys;
import io.tensorckpt.transform.quant.Dequantize;
import io.tensorckpt.transform.quant.QuantizedWeight;
import java.util.HashSet;
import java.util.List;
import java.util.Set;

/**
 * Converts floating-point and block tensors to one dtype. Quantized codes and their scales are
 * never cast without being decoded.
 */
public record Cast(DType dtype, Select selection, Overflow overflow) implements Transform {
  /**
   * Returns a step to run before this one, which dequantizes the model if the cast selects a
   * quantized weight.
   *
   * @param readSelection the selection that is applied between the two steps
   */
  public Transform createDequantizeStep(Select readSelection, boolean allowsDequantize) {
    return (tensors, context) -> {
      if (Dequantize.listQuantizedNames(tensors, context).stream()
          .noneMatch(name -> readSelection.matchesName(name) && selection.matchesName(name))) {
        return tensors;
      } else if (!allowsDequantize) {
        throw new InvalidDataException(
            "a cast of quantized weights must decode them, so dequantize cannot be false");
      }
      return new Dequantize().apply(tensors, context);
    };
  }

  @Override
  public List<TensorDescriptor> apply(List<TensorDescriptor> tensors, Context context) {
    Set<String> quantized = new HashSet<>();
    for (QuantizedWeight weight : QuantizedWeight.findAll(tensors)) {
      weight.listTensors().forEach(part -> quantized.add(part.name()));
    }
    return Transforms.mapTensors(
        UnknownHeaderKeys.markUndecoded(tensors, context),
        tensor -> {
          if (!selection.matchesName(tensor.name())) {
            return tensor;
          }
          tensor.requireDecoded();
          return tensor.dtype().isFloating() && !quantized.contains(tensor.name())
              ? tensor.withData(dtype, tensor.shape(), ConvertedSource.of(tensor, dtype, overflow))
              : tensor;
        });
  }
}
