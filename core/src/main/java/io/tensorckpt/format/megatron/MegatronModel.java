package io.tensorckpt.format.megatron;

import io.tensorckpt.format.HeaderContext;
import io.tensorckpt.format.HuggingFaceNameMapper;
import io.tensorckpt.format.pickle.PickleNode;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.IOException;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import java.util.TreeMap;
import java.util.function.Predicate;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;

/**
 * Maps a Megatron Core language model to its Hugging Face counterpart.
 *
 * @param iteration the iteration that a legacy file records, or -1
 * @param settingsError why the settings are unreadable, which fails only {@code names=hf}
 */
public record MegatronModel(
    MegatronSettings settings, long iteration, @Nullable String settingsError)
    implements HuggingFaceNameMapper {
  /** The prefix of a weight in a legacy file. Each virtual pipeline stage has a number. */
  public static final Pattern RANK_PREFIX = Pattern.compile("model(\\d{0,4})\\.");

  private static final Pattern LAYER_WEIGHT =
      Pattern.compile("decoder\\.layers\\.(\\d+\\.)?self_attention\\.linear_proj\\.weight");

  /** Reads the {@code args} of a distributed checkpoint. */
  public interface ArgumentsReader {
    MegatronSettings read() throws IOException;
  }

  /** Returns whether only Megatron Core gives a tensor {@code name}. */
  public static boolean isLayerWeight(String name) {
    return LAYER_WEIGHT.matcher(name).matches();
  }

  /** Returns the model of a distributed checkpoint, whose {@code args} take precedence. */
  public static MegatronModel readDistributed(HeaderContext context, ArgumentsReader arguments)
      throws IOException {
    try {
      MegatronSettings settings = arguments.read();
      return new MegatronModel(settings.isPresent() ? settings : RunConfig.read(context), -1, null);
    } catch (InvalidDataException | FileReadException e) {
      return new MegatronModel(MegatronSettings.NONE, -1, String.valueOf(e.getMessage()));
    }
  }

  /** Returns the model that a legacy file's {@code state} belongs to, if it has {@code args}. */
  public static Optional<MegatronModel> parseLegacy(Object state) throws IOException {
    MegatronSettings settings = MegatronSettings.parseState(state);
    if (!settings.isPresent()) {
      return Optional.empty();
    }
    long iteration = PickleNode.from(state).find("iteration") instanceof Long number ? number : -1;
    return Optional.of(new MegatronModel(settings, iteration, null));
  }

  @Override
  public void checkSettings(Predicate<String> isIgnored) {
    if (!settings.isPresent()) {
      throw InvalidDataException.invalidArgument(
          "names=hf needs Megatron's settings: %s",
          Objects.requireNonNullElse(
              settingsError,
              "expected args in the checkpoint or in common.pt, or a model in run_config.yaml"));
    }
    List<String> keys =
        UnmappedSettings.findKeys(settings).stream().filter(isIgnored.negate()).toList();
    if (!keys.isEmpty()) {
      throw InvalidDataException.unsupported(
          "names=hf cannot map these Megatron settings to Llama, Qwen2, Qwen3, Qwen3-MoE or Mixtral: %.400s."
              + " If they do not affect the output, set ignoreConfigKeys=%.400s",
          keys.stream()
              .map(it -> it + "=" + settings.getText(it))
              .collect(Collectors.joining(", ")),
          String.join(",", keys));
    }
  }

  /** Without {@code vocab_size}, the embedding and the head keep all their rows. */
  @Override
  public MegatronModel withoutSettings(Predicate<String> isIgnored) {
    Map<String, String> values = new TreeMap<>(settings.values());
    values.keySet().removeIf(key -> key.equals("vocab_size") && isIgnored.test(key));
    return new MegatronModel(new MegatronSettings(values), iteration, settingsError);
  }

  /** Returns whether {@code tensor} is the input embedding that {@link #restore} returns. */
  public static boolean isMappedEmbedding(TensorDescriptor tensor, String storedName) {
    return storedName.equals(WeightMapping.EMBEDDING)
        && tensor.name().equals("model.embed_tokens.weight")
        && tensor.shape().rank() == 2;
  }

  /**
   * Returns whether {@code tensor} is the embedding or head, and padding {@code rowCount} rows
   * accounts for all of its rows.
   */
  public boolean isPaddedFrom(TensorDescriptor tensor, long rowCount) {
    return Set.of(WeightMapping.EMBEDDING, WeightMapping.HEAD).contains(tensor.storedName())
        && tensor.shape().dim(0) <= settings.padVocabularySize(rowCount);
  }

  /** Returns the text of each setting that {@link #deriveConfig} cannot express. */
  public Map<String, String> findUnmappedSettings() {
    return Set.copyOf(UnmappedSettings.findKeys(settings)).stream()
        .collect(Collectors.toMap(key -> key, settings::getText));
  }

  /** Returns the weights alone, without training state. */
  @Override
  public List<TensorDescriptor> restore(List<TensorDescriptor> tensors) {
    if (tensors.stream().anyMatch(it -> RANK_PREFIX.matcher(it.name()).lookingAt())) {
      throw InvalidDataException.invalidArgument(
          "names=hf needs the merged ranks, and this is one rank's file. Load the iteration's directory."
              + " Its ranks stay separate if they are not Megatron Core's, if a weight's partition axis"
              + " is unknown, or if expert_tensor_parallel_size differs from tensor_model_parallel_size");
    }
    return tensors.isEmpty()
        ? tensors
        : WeightMapping.mapWeights(tensors, new Architecture(settings));
  }

  @Override
  public Optional<byte[]> deriveConfig(List<TensorDescriptor> tensors) {
    Optional<TensorDescriptor> embedding =
        tensors.stream()
            .filter(it -> it.storedName().equals(WeightMapping.EMBEDDING) && it.shape().rank() == 2)
            .findFirst();
    return embedding.map(it -> {
      Architecture model = new Architecture(settings);
      DType dtype =
          TensorDescriptor.findDominantKey(
              tensors, weight -> weight.dtype().unitBytes() > 1 ? weight.dtype() : null);
      return model.formatConfig(
          isMappedEmbedding(it, it.storedName())
              ? it.shape().dim(0)
              : model.computeVocabularySize(it.shape().dim(0)),
          Objects.requireNonNullElse(dtype, DType.BFLOAT16));
    });
  }
}
