package io.tensorckpt.transform.quant;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.format.ConfigFiles;
import io.tensorckpt.format.DeclaredQuantization;
import io.tensorckpt.format.HuggingFaceNameMapper;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/** Reports the quantization scheme of each stored tensor. */
public final class StoredSchemes {
  private StoredSchemes() {}

  /** Maps the stored name of each quantized tensor to the config's method, or else to its dtype. */
  public static Map<String, String> of(Checkpoint checkpoint, ConfigFiles configs) {
    Map<String, String> schemes = new HashMap<>();
    List<QuantizedWeight> weights = QuantizedWeight.findAll(checkpoint.untransformedTensors());
    String method =
        weights.isEmpty() || checkpoint.hubNames() != null ? "" : readMethod(checkpoint, configs);
    weights.forEach(weight ->
        schemes.put(
            weight.codes().storedName(),
            method.isEmpty() ? weight.codes().dtype().toString() : method));
    HuggingFaceNameMapper export = checkpoint.hubNames();
    for (DeclaredQuantization declared :
        export == null ? List.<DeclaredQuantization>of() : export.listQuantizations()) {
      if (declared.packedMatrix() != null) {
        schemes.put(declared.codes(), "uint" + declared.packedMatrix().bits());
      }
    }
    for (TensorDescriptor tensor : checkpoint.untransformedTensors()) {
      if (tensor.dtype().kind() == DType.Kind.BLOCK) {
        schemes.put(tensor.storedName(), tensor.dtype().toString());
      }
    }
    return schemes;
  }

  private static String readMethod(Checkpoint checkpoint, ConfigFiles configs) {
    try {
      return QuantizationConfig.read(checkpoint.directory(), configs).method();
    } catch (FileReadException e) {
      // Decoding reports the failure.
      return "";
    }
  }
}
