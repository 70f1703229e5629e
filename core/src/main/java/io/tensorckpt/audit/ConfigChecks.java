package io.tensorckpt.audit;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.checkpoint.Embeddings;
import io.tensorckpt.checkpoint.Role;
import io.tensorckpt.finding.Finding;
import io.tensorckpt.finding.FindingKind;
import io.tensorckpt.format.ConfigFiles;
import io.tensorckpt.format.JsonValue;
import io.tensorckpt.format.index.CheckpointFileNames;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.scan.ScanChecks;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.util.Formatting;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/** Checks a transformers model's {@code config.json} against the shapes of its weights. */
final class ConfigChecks {
  static final String MISSING_HEAD_DETAIL =
      "config.json does not tie the output layer to the embedding, but the weights have none";

  /** An export beside the config may have other shapes. */
  private static final Set<String> MODEL_FORMATS = Set.of("safetensors", "pytorch");

  private static final int MIN_PADDING_MULTIPLE = 64;
  private static final int MAX_PADDING_MULTIPLE = 1024;

  /** The files that transformers loads with the config, whatever they hold. */
  private static final Pattern MODEL_FILE =
      Pattern.compile("(pytorch_)?model([.-].*)?\\.(safetensors|bin)(\\.index.*)?");

  private static final Pattern LAYER =
      Pattern.compile("^(?:[a-z_]+\\.)?(?:encoder\\.layer|layers|h)\\.(\\d{1,6})\\.");

  /** With any of these keys, the embedding's width is not the hidden size. */
  private static final List<String> EMBEDDING_WIDTH_KEYS =
      List.of("embedding_size", "word_embed_proj_dim", "input_embedding_size");

  private static final String ADAPTER_CONFIG = "adapter_config.json";

  private ConfigChecks() {}

  static ScanChecks.HeaderResult check(Checkpoint checkpoint, ConfigFiles configs) {
    return checkpoint.role() == Role.ADAPTER
        ? new ScanChecks.HeaderResult(
            checkAdapterConfig(checkpoint, configs).stream()
                .map(detail ->
                    new Finding(checkpoint.path(), null, null, FindingKind.DAMAGED_SIDECAR, detail))
                .toList(),
            Set.of())
        : checkModelConfig(checkpoint, configs);
  }

  /** PEFT cannot load its own file without the config, which holds the scale of the update. */
  private static Optional<String> checkAdapterConfig(Checkpoint checkpoint, ConfigFiles configs) {
    if (checkpoint.failure() != null || !checkpoint.fileName().startsWith("adapter_model.")) {
      return Optional.empty();
    }
    try {
      return configs.readFile(checkpoint.directory(), ADAPTER_CONFIG).isMissing()
          ? Optional.of(ADAPTER_CONFIG + " is missing, so PEFT cannot load the adapter")
          : Optional.empty();
    } catch (InvalidDataException | FileReadException e) {
      return Optional.of(describeFailure(e));
    }
  }

  private static ScanChecks.HeaderResult checkModelConfig(
      Checkpoint checkpoint, ConfigFiles configs) {
    List<TensorDescriptor> tensors = checkpoint.untransformedTensors();
    List<TensorDescriptor> embeddings = listInputEmbeddings(tensors);
    boolean isDefaultFile = MODEL_FILE.matcher(checkpoint.fileName()).matches();
    if (checkpoint.failure() != null
        || checkpoint.role() != Role.MODEL
        || checkpoint.isPartial()
        || tensors.isEmpty()
        || (!isDefaultFile
            && (embeddings.size() != 1 || !MODEL_FORMATS.contains(checkpoint.format())))) {
      return ScanChecks.HeaderResult.EMPTY;
    }
    TensorDescriptor subject = embeddings.isEmpty() ? tensors.get(0) : embeddings.get(0);
    List<Finding> findings = new ArrayList<>();
    Set<String> tiedNames = Set.of();
    List<String> mismatches = List.of();
    JsonValue config;
    try {
      config = configs.readFile(checkpoint.directory(), ConfigFiles.MODEL_CONFIG);
    } catch (InvalidDataException | FileReadException e) {
      Finding finding =
          new Finding(
              checkpoint.path(), null, null, FindingKind.DAMAGED_SIDECAR, describeFailure(e));
      return new ScanChecks.HeaderResult(isDefaultFile ? List.of(finding) : List.of(), Set.of());
    }
    try {
      // A file that loaders do not open by default may hold another model, such as a draft model.
      if (!isDefaultFile && countLayers(tensors) != getLayerCount(config, -1)) {
        return ScanChecks.HeaderResult.EMPTY;
      }
      // The unquantized original may be stored beside the quantized model, under another name.
      if (CheckpointFileNames.of(checkpoint.fileName()).isDescribedByConfig()) {
        QuantizationConfigCheck.findMismatch(config, tensors)
            .ifPresent(detail ->
                findings.add(
                    new Finding(
                        checkpoint.path(),
                        getReportedName(checkpoint, subject.name()),
                        null,
                        FindingKind.QUANTIZATION_MISMATCH,
                        detail)));
      }
      // The config's sizes do not describe a model with several embeddings.
      if (embeddings.size() == 1) {
        mismatches = findMismatches(config, subject, tensors);
        tiedNames = findTiedNames(config, subject, tensors);
      }
      if (isDefaultFile
          && MODEL_FORMATS.contains(checkpoint.format())
          && CheckpointFileNames.of(checkpoint.fileName()).isDescribedByConfig()) {
        for (ArchitectureCheck.Defect defect : ArchitectureCheck.check(config, tensors)) {
          String name =
              defect.tensor() == null ? null : getReportedName(checkpoint, defect.tensor().name());
          findings.add(new Finding(checkpoint.path(), name, null, defect.kind(), defect.detail()));
          mismatches = mismatches.stream().filter(it -> !it.equals(defect.detail())).toList();
        }
      }
    } catch (InvalidDataException e) {
      if (isDefaultFile) {
        mismatches = List.of("config.json cannot be read: " + describeFailure(e));
      }
    }
    if (!mismatches.isEmpty()) {
      findings.add(
          new Finding(
              checkpoint.path(),
              getReportedName(checkpoint, subject.name()),
              null,
              FindingKind.CONFIG_MISMATCH,
              String.join("; ", mismatches)));
    }
    return new ScanChecks.HeaderResult(findings, tiedNames);
  }

  private static String describeFailure(Exception failure) {
    return Formatting.escapeControlCharacters(String.valueOf(failure.getMessage()));
  }

  /**
   * Returns the name of {@code storedName} after the transforms, or {@code storedName} if they
   * exclude it.
   */
  private static String getReportedName(Checkpoint checkpoint, String storedName) {
    return checkpoint.readableTensors().stream()
        .filter(tensor -> tensor.storedName().equals(storedName))
        .map(TensorDescriptor::name)
        .findFirst()
        .orElse(storedName);
  }

  /**
   * Returns the stored names of the embedding and the heads. The default of the setting depends on
   * the architecture, so it must be explicit.
   */
  private static Set<String> findTiedNames(
      JsonValue config, TensorDescriptor embedding, List<TensorDescriptor> tensors) {
    boolean isTied =
        Embeddings.findTieSetting(config).orElse(false)
            && Stream.concat(
                    Stream.of(config), Embeddings.TEXT_CONFIG_KEYS.stream().map(config::get))
                .noneMatch(section -> section.get(Embeddings.TIE_KEY).text().equals("false"));
    return tensors.stream()
        .filter(it -> isTied && it.shape().equals(embedding.shape()))
        .map(TensorDescriptor::name)
        .filter(name -> name.equals(embedding.name()) || Embeddings.isHead(name))
        .collect(Collectors.toSet());
  }

  static long countLayers(List<TensorDescriptor> tensors) {
    return tensors.stream()
        .map(it -> LAYER.matcher(it.name()))
        .filter(Matcher::find)
        .map(it -> it.group(1))
        .distinct()
        .count();
  }

  static String describeLayerCounts(long expectedCount, long layerCount) {
    return Formatting.format(
        "config.json has %d layers, but the weights have %d", expectedCount, layerCount);
  }

  static List<TensorDescriptor> listInputEmbeddings(List<TensorDescriptor> tensors) {
    return tensors.stream()
        .filter(it -> Embeddings.isInputEmbedding(it.name()) && it.shape().rank() == 2)
        .toList();
  }

  private static long getLayerCount(JsonValue config, long defaultCount) {
    return config.get("num_hidden_layers").or(config.get("n_layer")).integer(defaultCount);
  }

  /**
   * Returns whether {@code rowCount} is {@code vocabularySize} rounded up to a multiple of 64, 128,
   * ... or 1024.
   */
  private static boolean isPadded(long vocabularySize, long rowCount) {
    return rowCount > vocabularySize
        && rowCount % MIN_PADDING_MULTIPLE == 0
        && rowCount - vocabularySize < Math.min(Long.lowestOneBit(rowCount), MAX_PADDING_MULTIPLE);
  }

  /** Returns whether the config needs a head of {@code rowCount} rows that is not stored. */
  static boolean isUntiedHeadMissing(
      JsonValue config, long rowCount, List<TensorDescriptor> tensors) {
    return config.get(Embeddings.TIE_KEY).text().equals("false")
        && config.get("architectures").items().stream()
            .anyMatch(it -> it.text().endsWith("ForCausalLM"))
        && tensors.stream()
                .filter(it ->
                    it.shape().rank() == 2
                        && it.shape().dim(0) == rowCount
                        && !NamePatterns.hasIndex(it.name()))
                .count()
            < 2
        && tensors.stream()
            .noneMatch(it ->
                (it.name().matches(".*(head|embed_out|output_layer).*")
                        && !LAYER.matcher(it.name()).find())
                    || Embeddings.isHead(it.name()));
  }

  /** Compares the shape of a model's only input embedding with the config. */
  static List<String> findShapeMismatches(JsonValue config, TensorDescriptor embedding) {
    List<String> mismatches = new ArrayList<>();
    long rowCount = embedding.shape().dim(0);
    long vocabularySize = config.get("vocab_size").integer(rowCount);
    // Some model families append rows, and declare them under other keys.
    boolean declaresExtraRows =
        config.fields().keySet().stream()
            .anyMatch(key ->
                key.matches("(additional|padded|extra).*vocab.*|.*vocab.*(multiple|divisible).*"));
    if (vocabularySize != rowCount && !declaresExtraRows && !isPadded(vocabularySize, rowCount)) {
      mismatches.add(
          Formatting.format(
              "config.json has vocab_size %d, but the embedding has %d rows",
              vocabularySize, rowCount));
    }
    long width = embedding.shape().dim(1);
    long hiddenSize = config.get("hidden_size").or(config.get("n_embd")).integer(width);
    if (hiddenSize != width
        && embedding.dtype().isFloating()
        && EMBEDDING_WIDTH_KEYS.stream().allMatch(key -> config.get(key).isMissing())) {
      mismatches.add(
          Formatting.format(
              "config.json has a hidden size of %d, but the embedding has %d columns",
              hiddenSize, width));
    }
    return mismatches;
  }

  private static List<String> findMismatches(
      JsonValue config, TensorDescriptor embedding, List<TensorDescriptor> tensors) {
    List<String> mismatches = new ArrayList<>(findShapeMismatches(config, embedding));
    long layerCount = countLayers(tensors);
    long expectedLayerCount = getLayerCount(config, layerCount);
    // Multi-token prediction layers are stored after the declared ones.
    long predictionLayerCount = config.get("num_nextn_predict_layers").integer(0);
    if (layerCount > 0
        && (layerCount < expectedLayerCount
            || layerCount > expectedLayerCount + predictionLayerCount)) {
      mismatches.add(describeLayerCounts(expectedLayerCount, layerCount));
    }
    if (isUntiedHeadMissing(config, embedding.shape().dim(0), tensors)) {
      mismatches.add(MISSING_HEAD_DETAIL);
    }
    return mismatches;
  }
}
