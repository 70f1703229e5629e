package io.tensorckpt.write;

import io.tensorckpt.checkpoint.ArchiveOpener;
import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.checkpoint.CheckpointDiscovery;
import io.tensorckpt.checkpoint.DiscoveryFilter;
import io.tensorckpt.checkpoint.DiscoveryResult;
import io.tensorckpt.checkpoint.FileScanResult;
import io.tensorckpt.checkpoint.FormatDetector;
import io.tensorckpt.format.ConfigFiles;
import io.tensorckpt.format.HuggingFaceNameMapper;
import io.tensorckpt.format.Limits;
import io.tensorckpt.format.index.CheckpointFileNames;
import io.tensorckpt.format.megatron.MegatronFileNames;
import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import java.io.IOException;
import java.util.Comparator;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.TreeMap;
import java.util.function.Predicate;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * A model's config, tokenizer and other files that hold no weights.
 *
 * @param files by their paths relative to the model's directory
 * @param describedTensors the tensors, as stored, that the config describes
 * @param derivedConfig the content of {@code config.json}, if it is derived from the checkpoint
 *     file that {@code files} has under that name
 */
public record SidecarFiles(
    Map<String, StoredFile> files,
    List<TensorDescriptor> describedTensors,
    byte @Nullable [] derivedConfig) {
  public static final SidecarFiles NONE = new SidecarFiles(Map.of(), List.of());

  /** A larger archive beside a single file is no sidecar, and would be slow to list. */
  private static final long MAX_SIBLING_ARCHIVE_BYTES = 64 << 20;

  /** Where huggingface_hub stores a file's content: in its repository, or shared by the cache. */
  private static final Pattern HUB_BLOB =
      Pattern.compile("(?s).*/blobs/(\\p{XDigit}+|(\\p{XDigit}{2})/\\2\\p{XDigit}{62})");

  public SidecarFiles(Map<String, StoredFile> files, List<TensorDescriptor> describedTensors) {
    this(files, describedTensors, null);
  }

  /** Returns the sidecars of {@code copyFrom}. If that names a file, subdirectories are skipped. */
  public static SidecarFiles of(WriteOptions options, FileAccess access) throws IOException {
    String copyFrom = options.copyFrom();
    return copyFrom == null ? NONE : of(copyFrom, options, access);
  }

  static SidecarFiles of(String copyFrom, WriteOptions options, FileAccess access)
      throws IOException {
    String directory = resolveDirectory(copyFrom, access);
    return findInDirectory(
        directory,
        discoverFiles(directory, directory.equals(access.qualify(copyFrom)), access),
        options,
        access);
  }

  /** Returns the directory that {@code path} names, or that holds the file it names. */
  static String resolveDirectory(String path, FileAccess access) throws IOException {
    String qualified = access.qualify(path);
    ArchiveOpener.ensureMounted(qualified, access);
    boolean isFile = access.findFile(qualified).isPresent() && !access.isDirectory(qualified);
    return isFile ? PathUtils.getParent(qualified) : qualified;
  }

  /** Returns the config files that describe how the directory's weights are stored. */
  static SidecarFiles findConfigs(String directory, FileAccess access) throws IOException {
    Map<String, StoredFile> files = new TreeMap<>();
    for (String name : ModelConfig.NAMES) {
      access.findFile(PathUtils.resolve(directory, name)).ifPresent(file -> files.put(name, file));
    }
    return files.isEmpty()
        ? NONE
        : new SidecarFiles(
            files, findDescribedTensors(directory, discoverFiles(directory, false, access)));
  }

  /**
   * Returns the sidecars in a directory, and in those of its subdirectories that hold no weights.
   */
  static SidecarFiles findInDirectory(
      String directory, DiscoveryResult found, WriteOptions options, FileAccess access)
      throws IOException {
    if (!access.isSameDirectory(directory, access.qualify(options.path()))) {
      SidecarJournal.requireApplied(directory, access);
    }
    return collectFiles(directory, found, name -> true, options, access);
  }

  /** Returns these sidecars with the tokenizer of the merged adapter, if it has one. */
  SidecarFiles withTokenizerOf(StoredFile adapter, WriteOptions options, FileAccess access)
      throws IOException {
    String directory = adapter.parentDirectory();
    Map<String, StoredFile> tokenizer =
        collectFiles(
                directory,
                discoverFiles(directory, true, access),
                name -> SidecarNames.isTokenizer(name) || SidecarNames.isTokenizerResource(name),
                options,
                access)
            .files;
    Map<String, StoredFile> merged = new TreeMap<>(files);
    merged.keySet().removeIf(name -> SidecarNames.isSupersededBy(name, tokenizer.keySet()));
    merged.putAll(tokenizer);
    merged.remove(SidecarNames.ADAPTER_CONFIG);
    return new SidecarFiles(merged, describedTensors, derivedConfig);
  }

  /**
   * Returns the sidecars for a write of {@code weights} alone. Beside a full model, the config of
   * an adapter that is not written would make loaders fail.
   */
  public SidecarFiles withoutUnusedAdapterConfig(CheckpointFileNames weights) {
    Map<String, StoredFile> usedFiles = new TreeMap<>(files);
    if (weights.isDescribedByConfig() && files.containsKey(ModelConfig.NAME)) {
      usedFiles.remove(SidecarNames.ADAPTER_CONFIG);
    }
    return new SidecarFiles(usedFiles, describedTensors, derivedConfig);
  }

  /**
   * Returns these sidecars with the config that {@code model}'s settings imply, if {@code names=hf}
   * has mapped it.
   */
  SidecarFiles withDerivedConfig(Checkpoint model) {
    HuggingFaceNameMapper mapper = model.hubNames();
    boolean isMapped =
        model.tensors().stream()
            .anyMatch(it ->
                it.name().equals("model.embed_tokens.weight")
                    && !it.name().equals(it.storedName()));
    Optional<byte[]> config =
        mapper != null && isMapped ? mapper.deriveConfig(model.tensors()) : Optional.empty();
    if (config.isEmpty()) {
      return this;
    }
    Map<String, StoredFile> usedFiles = new TreeMap<>(files);
    usedFiles.keySet().removeAll(MegatronFileNames.BOOKKEEPING);
    usedFiles.put(ModelConfig.NAME, model.files().get(0));
    return new SidecarFiles(usedFiles, List.of(), config.get());
  }

  private static SidecarFiles collectFiles(
      String directory,
      DiscoveryResult found,
      Predicate<String> nameFilter,
      WriteOptions options,
      FileAccess access)
      throws IOException {
    Set<String> models = new HashSet<>();
    Stream.concat(
            found.checkpoints().stream().flatMap(checkpoint -> checkpoint.files().stream()),
            found.skippedFiles().stream()
                .filter(result -> result.format() != null)
                .map(FileScanResult::file))
        .forEach(file -> PathUtils.listAncestors(file.path()).forEach(models::add));
    String output = access.qualify(options.path());
    boolean holdsOutput = !output.equals(directory) && PathUtils.isWithin(output, directory);
    Map<String, StoredFile> files = new TreeMap<>();
    for (FileScanResult inspection : found.skippedFiles()) {
      // An archive without weights is copied as one file.
      StoredFile file =
          inspection
              .file()
              .listContainers()
              .filter(archive -> PathUtils.isWithin(archive.parentDirectory(), directory))
              .reduce(inspection.file(), (inner, outer) -> outer);
      if (inspection.format() == null
          && PathUtils.isWithin(file.path(), directory)
          && PathUtils.listAncestors(inspection.file().path())
              .takeWhile(ancestor -> ancestor.length() > directory.length())
              .noneMatch(models::contains)
          && !(holdsOutput && PathUtils.isWithin(file.path(), output))
          && !file.name().endsWith(".index.json")
          && nameFilter.test(file.path().substring(PathUtils.resolve(directory, "").length()))
          && canCopy(file, directory, options, access)) {
        files.put(file.path().substring(PathUtils.resolve(directory, "").length()), file);
      }
    }
    return new SidecarFiles(files, findDescribedTensors(directory, found));
  }

  static DiscoveryResult discoverFiles(String directory, boolean isRecursive, FileAccess access)
      throws IOException {
    FormatDetector inspector = new FormatDetector(Limits.DEFAULT, false);
    return CheckpointDiscovery.discover(
        List.of(directory),
        new ConfigFiles(access, Set.of()),
        new DiscoveryFilter(
            path -> isRecursive || PathUtils.getParent(path).equals(directory),
            file -> isRecursive || file.parentDirectory().equals(directory),
            file ->
                isRecursive
                    || file.length() <= MAX_SIBLING_ARCHIVE_BYTES
                    || !ArchiveOpener.hasArchiveExtension(file.path())),
        files -> inspector.scan(files, access));
  }

  private static List<TensorDescriptor> findDescribedTensors(
      String directory, DiscoveryResult found) {
    return found.checkpoints().stream()
        .filter(checkpoint -> checkpoint.directory().equals(directory))
        .max(
            Comparator.comparing(
                checkpoint -> CheckpointFileNames.of(checkpoint.fileName()).isDescribedByConfig()))
        .map(Checkpoint::tensors)
        .orElse(List.of());
  }

  /**
   * An untrusted model could link to a private file, which would be copied and perhaps published.
   */
  private static boolean canCopy(
      StoredFile file, String directory, WriteOptions options, FileAccess access)
      throws IOException {
    if (!file.isLocal()) {
      return true;
    } else if (access.findFile(file.path()).isEmpty()) {
      // A broken link. Without one of the model's own files, the copy would not load.
      if (SidecarNames.isModelSpecific(file.name())) {
        throw new FileReadException(file.path(), "the file is missing: it is a broken link");
      }
      return false;
    }
    String realPath = access.resolveRealPath(file.path());
    boolean isInHuggingFaceCache =
        HUB_BLOB.matcher(realPath).matches()
            || (PathUtils.getFileName(PathUtils.getParent(realPath)).equals("blobs")
                && PathUtils.isWithin(
                    access.resolveRealPath(directory),
                    PathUtils.resolve(
                        PathUtils.getParent(PathUtils.getParent(realPath)), "snapshots")));
    if (!options.copyLinks()
        && !isInHuggingFaceCache
        && !PathUtils.isWithin(realPath, access.resolveRealPath(directory))
        && !access.isSameDirectory(directory, access.qualify(options.path()))) {
      throw new FileReadException(
          file.path(),
          "this is a link to "
              + realPath
              + ", outside the model's directory; to copy it all the same, set the option copyLinks"
              + " (--copy-links)");
    }
    return true;
  }

  boolean isEmpty() {
    return files.isEmpty();
  }

  Set<String> getNames() {
    return files.keySet();
  }
}
