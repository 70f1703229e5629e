package io.tensorckpt.write;

import io.tensorckpt.format.JsonValue;
import io.tensorckpt.format.index.CheckpointFileNames;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.manifest.ManifestFinder;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.ByteSourceInputStream;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import java.util.TreeSet;
import org.apache.commons.io.IOUtils;
import org.jspecify.annotations.Nullable;

/**
 * Brings sidecars into an output directory. An existing file is replaced or removed only if a
 * loader would take it for part of the model being written.
 */
final class SidecarWriter {
  private final OutputDirectory directory;
  private final CheckpointFileNames weights;
  private final SidecarFiles source;
  private final List<String> stagedNames = new ArrayList<>();
  private final List<String> replacedNames = new ArrayList<>();
  private final Set<String> removedNames = new TreeSet<>();

  SidecarWriter(OutputDirectory directory, CheckpointFileNames weights, SidecarFiles source) {
    this.directory = directory;
    this.weights = weights;
    this.source = source;
  }

  Set<String> getNames() {
    return source.getNames();
  }

  OutputDirectory getDirectory() {
    return directory;
  }

  List<String> getReplacedPaths() {
    return replacedNames.stream().map(directory::resolvePath).toList();
  }

  List<String> getRemovedPaths() {
    return removedNames.stream().map(directory::resolvePath).toList();
  }

  /** Copies the sidecars that differ from the existing ones to the staging directory. */
  void stageFiles(List<TensorDescriptor> written) throws IOException {
    ModelConfig config = new ModelConfig(source.describedTensors(), written);
    for (Map.Entry<String, StoredFile> file : source.files().entrySet()) {
      String name = file.getKey();
      // A checksum list or a signature describes the source's files, and not the new ones.
      if (ManifestFinder.isManifestName(file.getValue().name())) {
        continue;
      }
      if (config.isDecodedQuantizationConfig(name)
          && (weights.isDescribedByConfig() || !exists(name))) {
        stageFile(ModelConfig.ORIGINAL + name, file.getValue(), null);
      } else {
        stageFile(name, file.getValue(), ModelConfig.NAMES.contains(name) ? config : null);
      }
    }
    for (String name : ModelConfig.NAMES) {
      // Whichever model it came with, it would make loaders read the new weights as quantized.
      boolean isStale =
          source.getNames().contains(name)
              ? config.isDecodedQuantizationConfig(name)
              : config.isObsoleteQuantizationConfig(name) && !source.isEmpty();
      if (weights.isDescribedByConfig() && isStale && exists(name)) {
        removedNames.add(name);
      }
    }
  }

  /**
   * Schedules the removal of the old model's tokenizer and config files that the new model does not
   * have. A directory that receives no such file keeps its own: only the weights are being
   * replaced.
   *
   * @param existingNames the files in and below the output directory
   * @param isInPlace whether the new weights derive from the old ones, whose sidecars then remain
   *     valid unless another tokenizer arrives
   */
  void removeStale(Set<String> existingNames, boolean isInPlace) throws IOException {
    if (!ownsDirectory()) {
      return;
    }
    Map<String, Set<String>> incomingByComponent = new HashMap<>();
    for (Map.Entry<String, StoredFile> file : source.files().entrySet()) {
      String path = file.getKey();
      String component = SidecarNames.getComponent(path);
      if (!directory
          .access()
          .isSameDirectory(
              file.getValue().parentDirectory(),
              PathUtils.getParent(directory.resolvePath(path)))) {
        incomingByComponent
            .computeIfAbsent(component, key -> new HashSet<>())
            .add(path.substring(component.length()));
      }
    }
    for (String path : existingNames) {
      String component = SidecarNames.getComponent(path);
      String name = path.substring(component.length());
      Set<String> incoming = incomingByComponent.getOrDefault(component, Set.of());
      boolean isStale =
          isInPlace
              ? SidecarNames.isSupersededBy(name, incoming)
              : SidecarNames.isReadByLoaders(name)
                  && incoming.stream().anyMatch(SidecarNames::isReadByLoaders);
      if (isStale
          && !source.getNames().contains(path)
          && directory.containsPath(directory.resolvePath(path))) {
        if (belongsToAdapter(path, existingNames)) {
          deactivateAdapter(path);
        } else {
          removedNames.add(path);
        }
      }
    }
  }

  /** Call it if another model replaces the weights, even if that brings no sidecar. */
  void deactivateOldAdapter(Set<String> existingNames) throws IOException {
    String name = SidecarNames.ADAPTER_CONFIG;
    if (belongsToAdapter(name, existingNames)
        && !source.getNames().contains(name)
        && !removedNames.contains(name)) {
      deactivateAdapter(name);
    }
  }

  /** Stores the staged changes as a journal, which the caller applies once the weights commit. */
  SidecarJournal storeJournal(CommitMarker marker) throws IOException {
    SidecarJournal journal =
        new SidecarJournal(marker, List.copyOf(stagedNames), List.copyOf(removedNames));
    journal.store(directory);
    return journal;
  }

  boolean hasChanges() {
    return !stagedNames.isEmpty() || !removedNames.isEmpty();
  }

  /** Renames the config of an old adapter, which loaders would otherwise apply to the new model. */
  private void deactivateAdapter(String configName) throws IOException {
    Optional<StoredFile> config = directory.access().findFile(directory.resolvePath(configName));
    if (weights.isDescribedByConfig()
        && configName.equals(SidecarNames.ADAPTER_CONFIG)
        && config.isPresent()) {
      String newName = ModelConfig.ORIGINAL + configName;
      if (stagedNames.remove(newName)) {
        // The old adapter's config takes precedence over a copied file of that name.
        directory.fileSystem().delete(SidecarJournal.getStagedPath(directory, newName));
        replacedNames.remove(newName);
      }
      stageFile(newName, config.get(), null);
      removedNames.add(configName);
    }
  }

  /** Returns whether {@code path} is the config of an adapter that stays in the directory. */
  private static boolean belongsToAdapter(String path, Set<String> existingNames) {
    String component = SidecarNames.getComponent(path);
    return path.equals(component + SidecarNames.ADAPTER_CONFIG)
        && existingNames.stream().anyMatch(name -> name.startsWith(component + "adapter_model."));
  }

  private boolean exists(String name) throws IOException {
    return directory.access().findFile(directory.resolvePath(name)).isPresent();
  }

  private void stageFile(String name, StoredFile file, @Nullable ModelConfig config)
      throws IOException {
    String path = directory.resolvePath(name);
    Optional<StoredFile> old = directory.access().findFile(path);
    if (old.isPresent() && !mayReplace(name, file)) {
      return;
    }
    try (ReadSession session = new ReadSession(directory.access())) {
      byte[] revised = reviseContent(name, file, config, session);
      if (old.isPresent() && hasContent(old.get(), revised, file, session)) {
        return;
      } else if (!directory.containsPath(path)) {
        throw new IOException("a link leads " + name + " outside " + directory.path());
      }
      OutputFileSystem.CreateOptions createOptions =
          new OutputFileSystem.CreateOptions(true, old.isPresent() ? path : null);
      try (StagedOutput output =
          directory
              .fileSystem()
              .createFile(SidecarJournal.getStagedPath(directory, name), createOptions)) {
        if (revised == null) {
          output.write(ByteSource.of(file), session);
        } else {
          output.write(revised);
        }
        session.verifyFilesUnchanged();
        output.finish();
      }
    }
    stagedNames.add(name);
    if (old.isPresent()) {
      replacedNames.add(name);
    }
  }

  /** Returns the content to write, or null to copy {@code file}. */
  private byte @Nullable [] reviseContent(
      String name, StoredFile file, @Nullable ModelConfig config, ReadSession session)
      throws IOException {
    byte[] derived = source.derivedConfig();
    if (config != null && derived != null && name.equals(ModelConfig.NAME)) {
      return Objects.requireNonNullElse(config.revise(derived), derived);
    }
    session.prefetch(file.toRange());
    return config == null || file.length() > JsonValue.MAX_FILE_BYTES
        ? null
        : config.revise(name, ByteSource.of(file).toArray(session, 0, (int) file.length()));
  }

  private boolean mayReplace(String name, StoredFile file) throws IOException {
    if (!name.equals(SidecarNames.ADAPTER_CONFIG)) {
      return SidecarNames.isModelSpecific(name) && ownsDirectory();
    }
    // An adapter under another file name owns the config only when it is rewritten in place.
    return weights.isAdapter()
        || (!weights.isDescribedByConfig()
            && directory.access().isSameDirectory(file.parentDirectory(), directory.path())
            && source.describedTensors().stream()
                .allMatch(tensor -> CheckpointFileNames.of(tensor.file().name()).equals(weights)));
  }

  /** Returns whether the directory's tokenizer and configs belong to the weights being written. */
  private boolean ownsDirectory() throws IOException {
    return weights.isDescribedByConfig()
        || (weights.isAdapter()
            && exists(SidecarNames.ADAPTER_CONFIG)
            && !exists(ModelConfig.NAME));
  }

  /** Returns whether {@code old} equals {@code revised}, or {@code file} if that is null. */
  private static boolean hasContent(
      StoredFile old, byte @Nullable [] revised, StoredFile file, ReadSession session)
      throws IOException {
    InputStream content =
        revised == null
            ? new ByteSourceInputStream(session, ByteSource.of(file))
            : new ByteArrayInputStream(revised);
    return IOUtils.contentEquals(
        content, new ByteSourceInputStream(session.forInput("old"), ByteSource.of(old)));
  }
}
