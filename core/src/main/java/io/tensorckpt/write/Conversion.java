package io.tensorckpt.write;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.checkpoint.CheckpointDiscovery;
import io.tensorckpt.checkpoint.DiscoveryResult;
import io.tensorckpt.exec.Executor;
import io.tensorckpt.format.index.CheckpointFileNames;
import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.function.UnaryOperator;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/**
 * Writes the models below a path to the same relative paths below another, with their sidecars. All
 * are written in full before the first is committed.
 */
public final class Conversion {
  /**
   * @param written the new checkpoints, as they read back
   * @param replaced the paths of the old weights, and of the sidecars that were replaced
   * @param removed the paths of the old models' sidecars that the new models do not have
   * @param alreadyTransformed the paths of the models that an earlier run had transformed in place
   * @param leftOut why each of the source's other checkpoints was not converted, by path
   */
  public record Result(
      List<Checkpoint> written,
      List<String> replaced,
      List<String> removed,
      List<String> alreadyTransformed,
      Map<String, String> leftOut) {}

  /**
   * @param overwrite whether an existing output may be replaced
   * @param merge whether all the source's checkpoints are written as one
   * @param copiesSidecars whether the source's sidecars are copied if copyFrom is not set
   */
  public record Mode(boolean overwrite, boolean merge, boolean copiesSidecars) {}

  private record Model(WriteJob job, List<TensorDescriptor> tensors) {}

  private final WriteOptions options;
  private final Mode mode;
  private final Executor executor;
  private final FileAccess access;
  private final OutputFileSystem fileSystem;
  private final String source;
  private final DiscoveryResult stored;
  private final SidecarSelector sidecarSelector;

  /** By the path of each model that is transformed in place. */
  private final Map<String, TransformStamp> stamps = new HashMap<>();

  /**
   * @param stored what the source holds
   * @param fileSystem makes the driver's changes to the output's file system
   */
  public Conversion(
      String source,
      DiscoveryResult stored,
      WriteOptions options,
      Mode mode,
      Executor executor,
      OutputFileSystem fileSystem)
      throws IOException {
    this.executor = executor;
    this.access = executor.access();
    this.source = access.qualify(source);
    this.stored = stored;
    this.options = options;
    this.mode = mode;

    this.fileSystem = fileSystem;
    this.sidecarSelector = new SidecarSelector(this.source, stored, options, access);
  }

  /**
   * @param readOptions the reader's options by name
   * @param change applies those options
   */
  public Result run(Map<String, String> readOptions, UnaryOperator<Checkpoint> change)
      throws IOException {
    ModelTree tree =
        mode.merge
            ? new ModelTree(stored.checkpoints(), new TreeMap<>())
            : ModelTree.of(withoutOutput());
    List<Checkpoint> changed = new ArrayList<>();
    List<String> alreadyTransformed = new ArrayList<>();
    WriteTarget root = WriteTarget.of(options, CheckpointFileNames.MODEL, access);
    for (Checkpoint model : tree.models()) {
      if (!mode.merge && isInPlace(model, root)) {
        TransformStamp.of(readOptions, model.directory(), access)
            .ifPresent(stamp -> stamps.put(model.path(), stamp));
      }
      TransformStamp stamp = stamps.get(model.path());
      // Such a model is still rewritten, which completes what the interrupted commit left undone.
      boolean isTransformed = stamp != null && stamp.isAppliedTo(model, access);
      if (isTransformed) {
        alreadyTransformed.add(model.path());
      }
      Checkpoint result = isTransformed ? model : change.apply(model);
      if (result.failure() != null) {
        throw result.failure();
      } else if (result.tensors().isEmpty()) {
        tree.leftOut().put(model.path(), "no tensors");
      } else {
        changed.add(result);
      }
    }
    if (changed.isEmpty()) {
      throw new InvalidDataException("%s: there are no tensors of a model to write", source);
    }
    boolean isTree = !mode.merge && (changed.size() > 1 || preservesRelativePath(changed.get(0)));
    List<Model> models = isTree ? planTree(changed) : List.of(planSingleModel(changed));
    List<SidecarWriter> ancestorSidecars = isTree ? planAncestorSidecars(changed) : List.of();
    writeModels(models, ancestorSidecars);
    List<Checkpoint> written = new ArrayList<>();
    List<String> replaced = new ArrayList<>();
    List<String> removed = new ArrayList<>();
    for (Model model : models) {
      removed.addAll(model.job.getRemovedSidecars());
      written.add(readBack(model));
      replaced.addAll(model.job.getReplacedPaths());
    }
    for (SidecarWriter sidecars : ancestorSidecars) {
      replaced.addAll(sidecars.getReplacedPaths());
      removed.addAll(sidecars.getRemovedPaths());
    }
    return new Result(written, replaced, removed, alreadyTransformed, tree.leftOut());
  }

  /**
   * Returns whether running the conversion again would read its own output in place of {@code
   * model}.
   */
  private boolean isInPlace(Checkpoint model, WriteTarget root) throws IOException {
    boolean isRenamed =
        (root.isOneFile() || options.fileName() != null)
            && !root.names().equals(ModelTree.stemOf(model));
    return !isRenamed
        && (access.isSameDirectory(model.directory(), root.directory())
            || access.isSameDirectory(stored.root(), root.directory()));
  }

  private SourceMetadata describeOrigin(Checkpoint model, List<TensorDescriptor> tensors)
      throws IOException {
    SourceMetadata sourceMetadata = SourceMetadata.of(tensors, access);
    TransformStamp stamp = stamps.get(model.path());
    return stamp == null ? sourceMetadata : sourceMetadata.withStamp(stamp);
  }

  /** Returns the source without the output of an earlier conversion that lies inside it. */
  private DiscoveryResult withoutOutput() throws IOException {
    String output = access.qualify(options.path());
    boolean isInside =
        !output.equals(stored.root())
            && !output.equals(source)
            && PathUtils.isWithin(output, source);
    return stored.withCheckpoints(
        stored.checkpoints().stream()
            .filter(item -> !isInside || !PathUtils.isWithin(item.path(), output))
            .toList());
  }

  /** Returns true for a pipeline with one model, and for a tree that is converted in place. */
  private boolean preservesRelativePath(Checkpoint model) throws IOException {
    return !model.directory().equals(stored.root())
        && (access.isSameDirectory(stored.root(), access.qualify(options.path()))
            || !access
                .findExistingFiles(
                    Stream.of("model_index.json", "modules.json")
                        .map(name -> PathUtils.resolve(stored.root(), name))
                        .toList())
                .isEmpty());
  }

  private Model planSingleModel(List<Checkpoint> parts) throws IOException {
    List<TensorDescriptor> tensors =
        parts.stream().flatMap(part -> part.tensors().stream()).toList();
    SourceMetadata sourceMetadata = describeOrigin(parts.get(0), tensors);
    WriteTarget target = WriteTarget.of(options, sourceMetadata.names(), access);
    SidecarFiles sidecars =
        options.copyFrom() == null && mode.copiesSidecars && !target.isOneFile()
            ? sidecarSelector.selectForModel(parts)
            : SidecarFiles.of(options, access);
    boolean hasGivenConfig =
        options.copyFrom() != null && sidecars.getNames().contains(ModelConfig.NAME);
    if (mode.copiesSidecars && !target.isOneFile() && !hasGivenConfig) {
      sidecars = sidecars.withDerivedConfig(parts.get(0));
    }
    return planModel(
        target, sourceMetadata, sidecars.withoutUnusedAdapterConfig(target.names()), tensors);
  }

  private List<Model> planTree(List<Checkpoint> checkpoints) throws IOException {
    WriteTarget root = WriteTarget.of(options, CheckpointFileNames.MODEL, access);
    Set<String> directories = new HashSet<>();
    checkpoints.forEach(checkpoint -> directories.add(checkpoint.directory()));
    boolean sharesDirectories = directories.size() < checkpoints.size();
    if (root.isOneFile()
        || options.copyFrom() != null
        || (sharesDirectories
            && (options.fileName() != null || options.format() == WriteOptions.Format.PADDLE))) {
      throw new IllegalArgumentException(
          source
              + " holds "
              + checkpoints.size()
              + " models, but a single output file, copyFrom, fileName and format=paddle need one; name it, such as "
              + checkpoints.get(0).path());
    } else if (!mode.overwrite
        && !new ExistingFiles(createSidecarDirectory(root.directory()), "", true)
            .listCommittedNames()
            .isEmpty()) {
      throw root.createAlreadyExistsError();
    }
    List<Model> models = new ArrayList<>();
    // A directory's sidecars go with the model that they describe.
    for (Checkpoint checkpoint :
        checkpoints.stream()
            .sorted(Comparator.comparing(item -> !ModelTree.stemOf(item).isDescribedByConfig()))
            .toList()) {
      CheckpointFileNames names =
          options.fileName() == null ? ModelTree.stemOf(checkpoint) : root.names();
      SidecarFiles sidecars =
          directories.remove(checkpoint.directory())
              ? selectSidecars(checkpoint.directory())
              : SidecarFiles.NONE;
      WriteTarget target = new WriteTarget(getOutputPath(checkpoint.directory()), names, false);
      models.add(
          planModel(
              target,
              describeOrigin(checkpoint, checkpoint.tensors()),
              mode.copiesSidecars ? sidecars.withDerivedConfig(checkpoint) : sidecars,
              checkpoint.tensors()));
    }
    return models;
  }

  /** Returns the sidecars of the models' ancestor directories, such as a pipeline's index. */
  private List<SidecarWriter> planAncestorSidecars(List<Checkpoint> models) throws IOException {
    Set<String> directories = new TreeSet<>();
    models.stream()
        .flatMap(model -> PathUtils.listAncestors(model.directory()))
        .filter(directory -> PathUtils.isWithin(directory, stored.root()))
        .forEach(directories::add);
    models.forEach(model -> directories.remove(model.directory()));
    List<SidecarWriter> sidecars = new ArrayList<>();
    for (String directory : directories) {
      sidecars.add(
          new SidecarWriter(
              createSidecarDirectory(getOutputPath(directory)),
              CheckpointFileNames.MODEL,
              selectSidecars(directory)));
    }
    return sidecars;
  }

  private SidecarFiles selectSidecars(String directory) throws IOException {
    return mode.copiesSidecars ? sidecarSelector.selectInDirectory(directory) : SidecarFiles.NONE;
  }

  private OutputDirectory createSidecarDirectory(String path) {
    return OutputDirectory.forJob(path, "sidecars", access, fileSystem);
  }

  private String getOutputPath(String directory) throws IOException {
    return access.qualify(options.path()) + directory.substring(stored.root().length());
  }

  private Model planModel(
      WriteTarget target,
      SourceMetadata sourceMetadata,
      SidecarFiles sidecars,
      List<TensorDescriptor> tensors)
      throws IOException {
    VocabularyCheck.requireTokenRows(tensors, TensorDescriptor::storedName, sidecars, access);
    WriteJob job = new WriteJob(options, target, sourceMetadata, sidecars, access, fileSystem);
    if (!mode.overwrite && job.outputExists()) {
      throw target.createAlreadyExistsError();
    }
    return new Model(job, tensors);
  }

  private void writeModels(List<Model> models, List<SidecarWriter> ancestorSidecars)
      throws IOException {
    try {
      for (Model model : models) {
        model.job.stageFiles(Map.of(), scratch -> model.tensors, executor);
      }
      for (SidecarWriter sidecars : ancestorSidecars) {
        sidecars.stageFiles(List.of());
        Set<String> existingNames =
            new ExistingFiles(sidecars.getDirectory(), "", true).listCommittedNames();
        // Beside weights that this conversion leaves alone, the sidecars are theirs.
        if (existingNames.stream()
            .noneMatch(
                name -> !name.contains("/") && CheckpointFileNames.of(name).isKnownToLoaders())) {
          sidecars.removeStale(
              existingNames, access.isSameDirectory(stored.root(), access.qualify(options.path())));
        }
      }
      for (Model model : models) {
        model.job.commit();
      }
      for (SidecarWriter sidecars : ancestorSidecars) {
        if (sidecars.hasChanges()) {
          sidecars.storeJournal(CommitMarker.NONE).apply(sidecars.getDirectory());
        }
        sidecars.getDirectory().deleteStagingDirectory();
      }
    } catch (Exception e) {
      models.forEach(model -> model.job.abort(e));
      ancestorSidecars.forEach(sidecars -> sidecars.getDirectory().abort(e));
      throw e;
    }
  }

  private Checkpoint readBack(Model model) {
    String entry = model.job.getEntryPath();
    Checkpoint written = CheckpointDiscovery.discover(List.of(entry), access).checkpoints().get(0);
    if (written.failure() != null) {
      throw written.failure();
    } else if (!collectSignatures(written.tensors()).equals(collectSignatures(model.tensors))) {
      throw new FileReadException(
          entry,
          "the names, dtypes or shapes read back differ from the "
              + model.tensors.size()
              + " tensors written");
    }
    return written;
  }

  private static Set<List<Object>> collectSignatures(List<TensorDescriptor> tensors) {
    return tensors.stream()
        .map(item -> List.<Object>of(item.name(), item.dtype(), item.shape()))
        .collect(Collectors.toSet());
  }
}
