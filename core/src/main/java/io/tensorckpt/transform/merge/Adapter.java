package io.tensorckpt.transform.merge;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.checkpoint.Role;
import io.tensorckpt.format.ConfigFiles;
import io.tensorckpt.format.JsonValue;
import io.tensorckpt.format.index.CheckpointFileNames;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.transform.DerivedConfig;
import io.tensorckpt.transform.InputPaths;
import io.tensorckpt.transform.Transform;
import io.tensorckpt.transform.quant.QuantizedWeight;
import java.io.IOException;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.stream.Collectors;

/**
 * Merges the adapter at {@code path}. Fails unless each of its tensors has a target.
 *
 * @param strength multiplies the adapter's own scale
 */
public record Adapter(InputPaths inputs, String path, double strength) implements Transform {
  /** The loaded components of pipelines, each as a path with the normalized name. */
  private record LoadedComponents(Set<String> paths) {}

  public Adapter(InputPaths inputs, String path) {
    this(inputs, path, 1);
  }

  public static boolean isAdapter(Checkpoint checkpoint) {
    return CheckpointFileNames.of(checkpoint.fileName()).isAdapter();
  }

  @Override
  public List<TensorDescriptor> apply(List<TensorDescriptor> tensors, Context context)
      throws IOException {
    return inputs.shouldSkip(context, "adapter")
        ? tensors
        : mergeCheckpoint(findCheckpoint(context), tensors, context);
  }

  /** Returns {@code base}, the only model, with {@code adapter} merged into it. */
  public static List<TensorDescriptor> merge(
      Checkpoint adapter, List<TensorDescriptor> base, Context baseContext) throws IOException {
    return new Adapter(new InputPaths(List.of(baseContext.checkpoint().path())), adapter.path())
        .mergeCheckpoint(adapter, base, baseContext);
  }

  private Checkpoint findCheckpoint(Context context) {
    List<Checkpoint> found = context.loader().apply(path);
    List<Checkpoint> adapters =
        found.stream()
            .filter(it ->
                isAdapter(it)
                    || it.role() == Role.ADAPTER
                    || (found.size() == 1 && it.failure() != null))
            .toList();
    if (adapters.isEmpty()) {
      throw InvalidDataException.invalidArgument("%s holds no adapter", path);
    }
    List<Checkpoint> finalSaves =
        found.stream().filter(it -> it.fileName().equals(MlxAdapter.FILE_NAME)).toList();
    return Context.selectPreferred(
        path,
        finalSaves.isEmpty() || found.stream().anyMatch(Adapter::isAdapter)
            ? adapters
            : finalSaves);
  }

  private List<TensorDescriptor> mergeCheckpoint(
      Checkpoint adapter, List<TensorDescriptor> base, Context context) throws IOException {
    ConfigFiles configs = context.configs();
    QuantizedWeight.requireDecoded(base);
    if (base.isEmpty()) {
      throw InvalidDataException.invalidArgument(
          "the base of the adapter %s has no tensors", adapter.path());
    }
    AdapterConfig config;
    AdapterWeights weights;
    if (MlxAdapter.isMlxAdapter(adapter)) {
      config = MlxAdapter.readConfig(adapter.directory(), configs, strength);
      weights = MlxAdapter.readWeights(adapter, base);
    } else {
      Optional<DiffusionAdapter> diffusion = DiffusionAdapter.read(adapter, configs, strength);
      if (diffusion.isPresent()) {
        return diffusion
            .get()
            .merge(selectComponents(diffusion.get().getComponents(), context), base);
      }
      config = AdapterConfig.read(adapter.directory(), configs, strength);
      weights = AdapterWeights.of(adapter.untransformedTensors());
    }
    weights.requireModules(adapter.path());
    config.requireMatchingModules(weights);
    JsonValue baseConfig = DerivedConfig.deriveOrRead(context.checkpoint(), configs);
    return new AdapterMerge(weights, config, base, baseConfig).computeTensors();
  }

  /**
   * Returns those of the adapter's {@code components} that the context's checkpoint must hold: its
   * own in a pipeline's directory, and otherwise all.
   */
  private Set<String> selectComponents(Set<String> components, Context context) {
    String directory = context.checkpoint().directory();
    String pipeline = PathUtils.getParent(directory);
    String name = PathUtils.getFileName(directory);
    Set<String> loaded = findLoadedComponents(context).paths();
    List<String> missing =
        components.stream()
            .filter(it -> !loaded.contains(PathUtils.resolve(pipeline, it)))
            .toList();
    if (missing.isEmpty()) {
      return components.stream()
          .filter(DiffusionNames.normalizeComponent(name)::equals)
          .collect(Collectors.toSet());
    } else if (missing.size() < components.size() || name.matches(DiffusionNames.COMPONENT)) {
      throw InvalidDataException.invalidArgument(
          "the adapter %s changes %s, which the input does not include; load the whole pipeline",
          path, String.join(" and ", missing));
    }
    return components;
  }

  private LoadedComponents findLoadedComponents(Context context) {
    List<List<Checkpoint>> checkpoints = inputs.paths().stream().map(context.loader()).toList();
    return context
        .configs()
        .getOrParse(
            inputs.paths().toString(),
            LoadedComponents.class,
            () ->
                new LoadedComponents(
                    checkpoints.stream()
                        .flatMap(List::stream)
                        .map(Checkpoint::directory)
                        .map(directory ->
                            PathUtils.resolve(
                                PathUtils.getParent(directory),
                                DiffusionNames.normalizeComponent(
                                    PathUtils.getFileName(directory))))
                        .collect(Collectors.toSet())));
  }
}
