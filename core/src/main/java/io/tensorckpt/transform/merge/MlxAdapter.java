package io.tensorckpt.transform.merge;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.checkpoint.Embeddings;
import io.tensorckpt.format.ConfigFiles;
import io.tensorckpt.format.JsonValue;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.InvalidDataException;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** Reads an adapter of mlx-lm, whose layers compute {@code scale * x * lora_a * lora_b}. */
final class MlxAdapter {
  /** The last save of a run, beside numbered earlier ones. */
  static final String FILE_NAME = "adapters.safetensors";

  /** A GGUF adapter has the same suffixes, after {@code .weight}. */
  private static final Pattern KEY = Pattern.compile("(.+)(?<!\\.weight)\\.(lora_a|lora_b|m)");

  private static final Pattern EXPERTS = Pattern.compile("(.+)\\.switch_mlp\\.(\\w+)");

  private static final Map<String, String> NUMBERED_PROJECTIONS =
      Map.of("gate_proj", "w1", "down_proj", "w2", "up_proj", "w3");

  /** The config holds all arguments of the training command. */
  private static final Set<String> KNOWN_KEYS =
      Set.of(
          String.join(
                  " ",
                  "fine_tune_type use_dora lora_parameters num_layers lora_layers model train test",
                  "optimizer optimizer_config data hf_dataset seed batch_size iters val_batches",
                  "learning_rate lr_schedule steps_per_report steps_per_eval resume_adapter_file",
                  "adapter_path save_every test_batches max_seq_length config grad_checkpoint",
                  "grad_accumulation_steps clear_cache_threshold mask_prompt report_to wandb",
                  "project_name trust_remote_code prompt_feature completion_feature chat_feature",
                  "text_feature")
              .split(" ", -1));

  private MlxAdapter() {}

  static boolean isMlxAdapter(Checkpoint checkpoint) {
    return checkpoint.untransformedTensors().stream()
        .map(TensorDescriptor::name)
        .anyMatch(name -> name.endsWith(".lora_a") && KEY.matcher(name).matches());
  }

  static AdapterConfig readConfig(String directory, ConfigFiles configs, double strength) {
    String path = PathUtils.resolve(directory, AdapterConfig.FILE_NAME);
    JsonValue settings = AdapterConfig.readSettings(directory, configs);
    JsonValue parameters = settings.get("lora_parameters");
    configs.requireKnownKeys(settings, KNOWN_KEYS, path);
    // Releases that wrote lora_layers may have multiplied the scale by alpha / rank.
    configs.requireKnownKeys(
        settings.get("num_layers").isMissing()
            ? parameters
            : parameters.filterKeys(key -> !key.equals("alpha")),
        Set.of("rank", "scale", "dropout", "keys"),
        path);
    return AdapterConfig.withFixedScale(
        path, parameters.get("scale").number(path + ": lora_parameters.scale"), strength);
  }

  /**
   * @param base decides whether experts are stacked, as mlx-lm saves them, or stored one by one
   */
  static AdapterWeights readWeights(Checkpoint adapter, List<TensorDescriptor> base) {
    boolean hasStackedExperts = base.stream().anyMatch(it -> it.name().contains(".switch_mlp."));
    boolean hasNumberedNames = base.stream().anyMatch(it -> it.name().contains(".experts.0.w1."));
    AdapterWeights weights = new AdapterWeights();
    for (TensorDescriptor tensor : adapter.untransformedTensors()) {
      Matcher key = KEY.matcher(tensor.name());
      if (!key.matches()) {
        throw AdapterModule.createUnknownTensorError(tensor);
      }
      String module = key.group(1);
      boolean isA = key.group(2).equals("lora_a");
      Matcher experts = EXPERTS.matcher(module);
      if (key.group(2).equals("m")) {
        weights.addModuleTensor(module + LoraModule.MARKER + AdapterModule.MAGNITUDE, tensor);
      } else if (Embeddings.isInputEmbedding(module + ".weight")) {
        addFactor(weights, module, !isA, tensor);
      } else if (tensor.shape().rank() != 3) {
        addFactor(weights, module, isA, tensor.transpose());
      } else if (hasStackedExperts || !experts.matches()) {
        addFactor(weights, module, isA, tensor);
      } else if (tensor.numel() == 0 || tensor.shape().dim(0) > base.size()) {
        throw InvalidDataException.invalidArgument(
            "the adapter's '%s' of shape %s does not fit the base's experts",
            tensor.name(), tensor.shape());
      } else {
        String projection =
            hasNumberedNames
                ? NUMBERED_PROJECTIONS.getOrDefault(experts.group(2), experts.group(2))
                : experts.group(2);
        for (long expert = 0; expert < tensor.shape().dim(0); expert++) {
          String name = experts.group(1) + ".experts." + expert + "." + projection;
          addFactor(weights, name, isA, tensor.selectRow(expert));
        }
      }
    }
    return weights;
  }

  private static void addFactor(
      AdapterWeights weights, String module, boolean isA, TensorDescriptor factor) {
    weights.addModuleTensor(module + LoraModule.MARKER + (isA ? "A" : "B") + ".weight", factor);
  }
}
