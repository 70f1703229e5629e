package io.tensorckpt.engine;

import io.tensorckpt.audit.PairAudit;
import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.diff.AlignMode;
import io.tensorckpt.exec.Batches;
import io.tensorckpt.exec.Executor;
import io.tensorckpt.exec.ProgressListener;
import io.tensorckpt.exec.ThreadExecutor;
import io.tensorckpt.format.ConfigFiles;
import io.tensorckpt.format.Json;
import io.tensorckpt.format.index.CheckpointFileNames;
import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.io.Urls;
import io.tensorckpt.kernel.SingularValues;
import io.tensorckpt.option.OnError;
import io.tensorckpt.option.Option;
import io.tensorckpt.option.Options;
import io.tensorckpt.option.ReadOptions;
import io.tensorckpt.scan.CheckpointFinder;
import io.tensorckpt.scan.CheckpointPair;
import io.tensorckpt.scan.DiffScan;
import io.tensorckpt.scan.DiffStatus;
import io.tensorckpt.scan.MicroBatchFiles;
import io.tensorckpt.scan.ScanPlan;
import io.tensorckpt.scan.TensorDiff;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.transform.merge.SummedAdapterConfig;
import io.tensorckpt.util.Formatting;
import io.tensorckpt.write.OutputFileSystem;
import io.tensorckpt.write.SidecarFiles;
import io.tensorckpt.write.SourceMetadata;
import io.tensorckpt.write.WriteJob;
import io.tensorckpt.write.WriteTarget;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.TreeMap;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * Writes the change between two models as a PEFT adapter. A diff finds the changed layers, a task
 * factorizes each, and the driver writes the factors.
 *
 * @param rank of each layer's factors
 * @param overwrite whether an adapter in {@code outputDirectory} may be replaced
 */
public record LoraExtraction(
    String basePath, String tunedPath, String outputDirectory, int rank, boolean overwrite) {
  public static final int DEFAULT_RANK = 16;

  private static final CheckpointFileNames FILE_NAMES = new CheckpointFileNames("adapter_model");

  /** Well below Spark's default limit on the results of one job. */
  private static final long MAX_WAVE_BYTES = 128 << 20;

  private static final Pattern HUB_REPOSITORY =
      Pattern.compile("hf://([^/@]+/[^/@]+)(@[^/]*)?(/[^/]*)?");

  public LoraExtraction {
    if (rank < 1 || rank > SingularValues.MAX_COUNT) {
      throw new IllegalArgumentException(
          "rank must be from 1 to " + SingularValues.MAX_COUNT + ", not " + rank);
    }
  }

  /**
   * @param readOptions the options of the diff
   */
  public ExtractedLora run(Engine engine, Map<String, String> readOptions) throws IOException {
    Executor executor = engine.executor();
    checkOutput(executor.access());
    Map<String, String> given = new TreeMap<>(String.CASE_INSENSITIVE_ORDER);
    given.put(Option.ALIGN.key(), AlignMode.AUTO.toString());
    given.putAll(readOptions);
    given.putAll(
        Map.of(Option.BASE.key(), basePath, Option.ON_ERROR.key(), OnError.FAIL.toString()));
    ReadOptions options =
        ReadOptions.parse(List.of(tunedPath), given, engine.defaults()).forAnalysis(true);
    CheckpointFinder finder = new CheckpointFinder(executor, options, MicroBatchFiles.ALL);
    ScanPlan<DiffScan.Item, TensorDiff> plan =
        ScanPlan.of(new DiffScan(options, DiffScan.Request.FOR_VALUES), finder);
    CheckpointPair pair = findSinglePair(plan.getItems());
    List<TensorDiff> diffs = new ArrayList<>();
    plan.forEach(diffs::add);
    Checkpoint base =
        finder.findAll(Objects.requireNonNull(options.base())).checkpoints().stream()
            .filter(it -> it.path().equals(pair.baseCheckpoint()))
            .findFirst()
            .orElseThrow();
    LinearLayers layers =
        new LinearLayers(
            base, finder.getConfigs().readFile(base.directory(), ConfigFiles.MODEL_CONFIG), diffs);
    Changes changes = new Changes(layers);
    for (int i = 0; i < diffs.size(); i++) {
      changes.add(diffs.get(i), plan.getItems().get(i).inputs());
    }
    checkTasks(changes.tasks);
    List<TensorDescriptor> tensors = new ArrayList<>();
    double heldNorm = factorize(changes.tasks, executor, tensors);
    writeAdapter(tensors, encodeConfig(changes.tasks, layers), executor.access());
    return new ExtractedLora(
        executor.access().qualify(outputDirectory),
        rank,
        changes.tasks.size(),
        Math.min(1, Math.pow(heldNorm / changes.totalNorm, 2)),
        Math.min(1, Math.pow(heldNorm / changes.layerNorm, 2)),
        changes.omittedNames,
        pair.configs().differences());
  }

  /** Divides the changed tensors into those that an adapter can hold and the others. */
  private final class Changes {
    final List<FactorizationTask> tasks = new ArrayList<>();
    final List<String> omittedNames = new ArrayList<>();
    double totalNorm;
    double layerNorm;

    private final LinearLayers layers;

    Changes(LinearLayers layers) {
      this.layers = layers;
    }

    void add(TensorDiff diff, List<TensorDescriptor> inputs) {
      if (diff.getSubject() == null
          || diff.isTrainingState()
          || PairAudit.isWithinTolerance(diff)) {
        return;
      }
      double norm = diff.metrics() != null && diff.isWeight() ? diff.metrics().l2Diff() : 0;
      if (!Double.isFinite(norm)) {
        throw new InvalidDataException(
            "%s: the change of tensor '%s' is NaN or Inf", tunedPath, diff.getName());
      }
      totalNorm = Math.hypot(totalNorm, norm);
      Optional<String> module =
          diff.status() == DiffStatus.CHANGED ? layers.findModule(diff) : Optional.empty();
      if (module.isPresent()) {
        TensorDescriptor base = inputs.get(1);
        tasks.add(
            new FactorizationTask(
                module.get(), inputs.get(0), base, layers.isTransposed(base.name()), rank));
        layerNorm = Math.hypot(layerNorm, norm);
      } else {
        omittedNames.add(diff.getName());
      }
    }
  }

  private CheckpointPair findSinglePair(List<DiffScan.Item> items) {
    List<CheckpointPair> pairs =
        items.stream()
            .map(DiffScan.Item::record)
            .filter(TensorDiff::isWeight)
            .map(TensorDiff::pair)
            .distinct()
            .toList();
    if (pairs.size() != 1) {
      throw new IllegalArgumentException(
          Formatting.format(
              "%s and %s give %d pairs of models; an adapter needs one, so name each model's file or directory",
              basePath, tunedPath, pairs.size()));
    }
    return pairs.get(0);
  }

  private void checkOutput(FileAccess access) throws IOException {
    String directory = access.qualify(outputDirectory);
    if (access.findFile(PathUtils.resolve(directory, ConfigFiles.MODEL_CONFIG)).isPresent()) {
      throw new IllegalArgumentException(
          directory
              + " holds a model, to which loaders would apply the adapter; write to another directory");
    } else if (!overwrite && createJob(SidecarFiles.NONE, access).outputExists()) {
      throw new WriteTarget(directory, FILE_NAMES, false).createAlreadyExistsError();
    }
  }

  private void checkTasks(List<FactorizationTask> tasks) {
    long bytes = tasks.stream().mapToLong(FactorizationTask::getResultBytes).sum();
    if (tasks.isEmpty()) {
      throw InvalidDataException.invalidArgument(
          "no linear layer of %s differs from one of %s, so there is no adapter to write",
          tunedPath, basePath);
    } else if (bytes > Runtime.getRuntime().maxMemory() / 2) {
      throw InvalidDataException.limitExceeded(
          "an adapter of rank %d has %s, and needs a heap of twice that; lower the rank, or raise spark.driver.memory or -Xmx in TENSORCKPT_JAVA_OPTS",
          rank, Formatting.formatBytes(bytes));
    }
  }

  /** Runs {@code tasks}, adds their factors to {@code tensors}, and returns the adapter's norm. */
  private static double factorize(
      List<FactorizationTask> tasks, Executor executor, List<TensorDescriptor> tensors)
      throws IOException {
    double norm = 0;
    for (List<FactorizationTask> wave :
        Batches.partitionBySize(tasks, FactorizationTask::getResultBytes, MAX_WAVE_BYTES)) {
      List<FactorizationTask.Factors> results = executor.run(wave);
      for (int i = 0; i < wave.size(); i++) {
        tensors.addAll(wave.get(i).toTensors(results.get(i)));
        norm = Math.hypot(norm, results.get(i).norm());
      }
    }
    return norm;
  }

  /** With {@code lora_alpha} equal to the rank, the factors' product is not scaled. */
  private byte[] encodeConfig(List<FactorizationTask> tasks, LinearLayers layers)
      throws IOException {

    return Json.write(json -> {
      json.writeStringField("peft_type", "LORA");
      json.writeStringField("task_type", layers.isCausalLanguageModel() ? "CAUSAL_LM" : null);
      json.writeStringField("base_model_name_or_path", formatBaseName(basePath));
      json.writeNumberField("r", rank);
      json.writeNumberField("lora_alpha", rank);
      json.writeBooleanField(
          "fan_in_fan_out", tasks.stream().anyMatch(FactorizationTask::isTransposed));
      json.writeBooleanField("inference_mode", true);
      json.writeArrayFieldStart("target_modules");
      for (FactorizationTask task : tasks) {
        json.writeString(task.module());
      }
      json.writeEndArray();
    });
  }

  /** Returns a Hub repository's id, or else {@code basePath} without a URL's credentials. */
  static String formatBaseName(String basePath) {
    Matcher repository = HUB_REPOSITORY.matcher(basePath);
    return repository.matches() ? repository.group(1) : Urls.redactPath(basePath);
  }

  private void writeAdapter(List<TensorDescriptor> tensors, byte[] config, FileAccess access)
      throws IOException {
    Path configFile = Files.createTempFile(access.getTempDirectory(), "adapter_config", ".json");
    try {
      Files.write(configFile, config);
      StoredFile stored = access.findFile("file:" + configFile.toAbsolutePath()).orElseThrow();
      // The factors are in this process, so sending them to executors would gain nothing.
      createJob(new SidecarFiles(Map.of(SummedAdapterConfig.FILE_NAME, stored), tensors), access)
          .run(Map.of(), scratch -> tensors, new ThreadExecutor(access, 1, ProgressListener.NONE));
    } finally {
      Files.deleteIfExists(configFile);
    }
  }

  private WriteJob createJob(SidecarFiles sidecars, FileAccess access) throws IOException {
    String directory = access.qualify(outputDirectory);
    return new WriteJob(
        new Options(Map.of(Option.PATH.key(), outputDirectory)).toWriteOptions(),
        new WriteTarget(directory, FILE_NAMES, false),
        SourceMetadata.UNKNOWN,
        sidecars,
        access,
        OutputFileSystem.of(directory, access));
  }
}
