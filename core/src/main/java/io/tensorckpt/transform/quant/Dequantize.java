package io.tensorckpt.transform.quant;

import io.tensorckpt.io.Threads;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.ConcatenatedSource;
import io.tensorckpt.source.descriptor.DecodingFailure;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.transform.Transform;
import io.tensorckpt.transform.Transforms;
import io.tensorckpt.transform.UnknownHeaderKeys;
import java.io.IOException;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.stream.Stream;

/**
 * Replaces quantized weights by their float32 values. Marks the codes as {@link DecodingFailure}
 * where the values are not certain.
 *
 * @param allowsRuntimeTransforms whether to decode weights that are correct only together with a
 *     step that their loader adds, such as a rotation. Those can be measured but not written
 */
public record Dequantize(boolean allowsRuntimeTransforms) implements Transform {
  /** A config beside a file of these formats describes the model that it was exported from. */
  private static final Set<String> EXPORT_FORMATS = Set.of("gguf", "onnx", "tflite");

  public Dequantize() {
    this(false);
  }

  /** Returns the names, after decoding, of the tensors that this transform decodes or marks. */
  public static List<String> listQuantizedNames(List<TensorDescriptor> tensors, Context context) {
    List<QuantizedWeight> weights = QuantizedWeight.findAll(tensors);
    return Stream.concat(
            weights.stream().map(QuantizedWeight::name),
            findUnmatchedParts(new UnmatchedTensors(tensors, weights), context).stream()
                .map(TensorDescriptor::name))
        .toList();
  }

  @Override
  public List<TensorDescriptor> apply(List<TensorDescriptor> inputTensors, Context context) {
    List<TensorDescriptor> tensors =
        GraphDequantizer.decodeAll(UnknownHeaderKeys.markUndecoded(inputTensors, context), context);
    List<QuantizedWeight> weights = QuantizedWeight.findAll(tensors);
    UnmatchedTensors unmatched = new UnmatchedTensors(tensors, weights);
    List<TensorDescriptor> unmatchedParts = findUnmatchedParts(unmatched, context);
    if (weights.isEmpty() && unmatchedParts.isEmpty()) {
      return tensors;
    }
    QuantizationConfig config = readConfig(context);
    Optional<String> runtimeTransform =
        config
            .runtimeTransformKey()
            .or(() -> Rescaling.findRuntimeTransformTensor(tensors))
            .filter(key -> !allowsRuntimeTransforms && !context.configs().isIgnored(key));
    WeightDecoder decoder = new WeightDecoder(config, runtimeTransform, unmatched, context);

    Map<String, TensorDescriptor> replacements = new HashMap<>();
    unmatchedParts.forEach(part -> replacements.put(part.name(), decoder.markUnmatched(part)));
    // Some schemes read a small metadata tensor for each weight: one request on a remote store.
    int threadCount =
        weights.isEmpty() || weights.get(0).codes().file().isLocal()
            ? 1
            : Threads.MAX_CONCURRENT_REQUESTS;
    List<TensorDescriptor> results =
        context.access().threads().map(threadCount, weights, decoder::decode);
    Set<String> consumedNames = new HashSet<>();
    Set<String> retainedNames = new HashSet<>();
    for (int i = 0; i < weights.size(); i++) {
      TensorDescriptor result = results.get(i);
      replacements.put(weights.get(i).codes().name(), result);
      for (TensorDescriptor companion : weights.get(i).companions().values()) {
        (result.undecoded() == null ? consumedNames : retainedNames).add(companion.name());
      }
    }
    consumedNames.removeAll(retainedNames);
    return Transforms.requireDistinctNames(
        tensors.stream()
            .filter(tensor -> !consumedNames.contains(tensor.name()))
            .map(tensor -> replacements.getOrDefault(tensor.name(), tensor))
            .toList());
  }

  /** Reads the config only if some tensor could be such a part, so plain models cost no request. */
  private static List<TensorDescriptor> findUnmatchedParts(
      UnmatchedTensors unmatched, Context context) {
    List<TensorDescriptor> parts = unmatched.listQuantizedParts();
    return parts.isEmpty() || isExport(context) || !readConfig(context).isDeclared()
        ? List.of()
        : parts;
  }

  private static boolean isExport(Context context) {
    return EXPORT_FORMATS.contains(context.checkpoint().format());
  }

  private static QuantizationConfig readConfig(Context context) {
    return QuantizationConfig.read(context.checkpoint().directory(), context.configs());
  }

  /** Decodes the weights of one checkpoint. */
  private record WeightDecoder(
      QuantizationConfig config,
      Optional<String> runtimeTransform,
      UnmatchedTensors unmatched,
      Context context) {
    TensorDescriptor decode(QuantizedWeight weight) {
      if (weight.codes().undecoded() != null) {
        return weight.codes();
      }
      try {
        QuantizationParameters companions = new QuantizationParameters(weight, context.configs());
        TensorDescriptor decoded = selectScheme(weight).decode(weight, companions);
        companions.requireAllTaken();
        return decoded.withName(weight.name());
      } catch (IOException e) {
        throw weight.codes().wrapReadFailure(e);
      } catch (InvalidDataException e) {
        ByteSource stored =
            ConcatenatedSource.of(
                weight.listTensors().stream().map(TensorDescriptor::data).toList());
        return weight
            .codes()
            .withDecodingFailure(new DecodingFailure(String.valueOf(e.getMessage()), stored));
      }
    }

    private QuantizationScheme selectScheme(QuantizedWeight weight) {
      boolean isSelfDescribed =
          weight.companions().containsKey(weight.getCodesLocalName() + ".q_scale")
              || weight.codes().dtype().kind() == DType.Kind.BLOCK;
      if (isSelfDescribed) {
        return ScaleTensorScheme.WITHOUT_CONFIG;
      } else if (context.checkpoint().format().equals("gguf")
          && weight.codes().dtype() == DType.FLOAT8_E4M3FN) {
        return Fp8::decodeGguf;
      } else if (Torchao.matchesWeight(weight)) {
        return config.method().equals(Torchao.METHOD) ? config.requireScheme() : new Torchao();
      }
      QuantizationScheme scheme =
          BitsAndBytes.matchesWeight(weight) && !config.method().equals("bitsandbytes")
              ? new BitsAndBytes()
              : config.requireScheme();
      if (runtimeTransform.isPresent()) {
        throw InvalidDataException.unsupported(
            "the model has %1$s, which its loader applies at run time, so the decoded weights are not those of a plain model. To decode them regardless, set ignoreConfigKeys=%1$s",
            runtimeTransform.get());
      }
      unmatched.requireNoneInModule(weight);
      return scheme;
    }

    TensorDescriptor markUnmatched(TensorDescriptor part) {
      String reason;
      try {
        config.requireScheme();
        reason =
            "the config declares the method '%s', but this %s tensor matches none of its supported layouts"
                .formatted(config.method(), part.dtype());
      } catch (InvalidDataException e) {
        reason = String.valueOf(e.getMessage());
      }
      return part.undecoded() != null
          ? part
          : part.withDecodingFailure(new DecodingFailure(reason, part.data()));
    }
  }
}
