package io.tensorckpt.write;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.checkpoint.CheckpointDiscovery;
import io.tensorckpt.checkpoint.Role;
import io.tensorckpt.format.safetensors.SafetensorsFormat;
import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.FailureKind;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.TreeMap;
import java.util.stream.Stream;

/**
 * Identifies the reader options that are not idempotent. A write in place stores it in the new
 * weights' metadata, so that running the write again after a kill does not apply the change twice.
 *
 * @param inputDigest of the option {@code weights} and the files of {@code adapter} and {@code
 *     plus}; without those, of the options that rename, transpose and select tensors
 * @param optionDigest of the other reader options
 */
public record TransformStamp(String inputDigest, String optionDigest) {
  static final String METADATA_KEY = "tensorckpt.merged";
  private static final String VERSION = "1";
  private static final List<String> PATH_OPTIONS = List.of("adapter", "plus");
  private static final List<String> LAYOUT_OPTIONS = List.of("remap", "renumber", "transpose");
  private static final List<String> SELECTION_OPTIONS = List.of("include", "exclude");

  /**
   * Returns the stamp of a read with these options, or empty if the read is idempotent.
   *
   * @param outputDirectory where models change between the runs, and so are not part of the stamp
   */
  public static Optional<TransformStamp> of(
      Map<String, String> readOptions, String outputDirectory, FileAccess access)
      throws IOException {
    Map<String, String> options = new TreeMap<>();
    readOptions.forEach((key, value) -> options.put(key.toLowerCase(Locale.ROOT), value));
    // Neither the spelling of a path nor a Hadoop option, such as a credential, changes the values.
    options
        .keySet()
        .removeIf(key -> key.contains(".") || key.equals("path") || key.equals("paths"));
    List<String> inputs = new ArrayList<>();
    for (String key : PATH_OPTIONS) {
      for (String path :
          options.getOrDefault(key, "").lines().filter(line -> !line.isBlank()).toList()) {
        inputs.add(key + "=" + describeFiles(path, outputDirectory, access));
      }
      options.remove(key);
    }
    Optional.ofNullable(options.remove("weights")).ifPresent(inputs::add);
    if (inputs.isEmpty()) {
      inputs.addAll(describeLayoutChange(options));
    }
    return inputs.isEmpty()
        ? Optional.empty()
        : Optional.of(new TransformStamp(computeDigest(inputs), computeDigest(options)));
  }

  /**
   * Returns whether {@code model} is the result of this transform.
   *
   * @throws FileReadException if it has the same {@code inputDigest} but another {@code
   *     optionDigest}
   */
  boolean isAppliedTo(Checkpoint model, FileAccess access) {
    List<StoredFile> firstFile =
        model.tensors().stream().limit(1).map(TensorDescriptor::file).toList();
    for (Map<String, String> metadata : SafetensorsFormat.readUserMetadata(firstFile, access)) {
      String stored = metadata.getOrDefault(METADATA_KEY, "");
      if (stored.equals(encode())) {
        return true;
      } else if (stored.startsWith(VERSION + ":" + inputDigest + ":")) {
        throw new FileReadException(
            model.path(),
            "an earlier write in place already applied this adapter, plus, remap, renumber or transpose;"
                + " omit that option, or write to another directory to apply it twice",
            FailureKind.REFUSED);
      }
    }
    return false;
  }

  /**
   * Returns the checkpoint at {@code target} if it is the result of this transform, as {@link
   * #isAppliedTo} decides.
   */
  public Optional<Checkpoint> findResult(WriteTarget target, FileAccess access) {
    List<String> entryPaths =
        Stream.of(target.names().getSingleFileName(), target.names().getIndexFileName())
            .map(name -> PathUtils.resolve(target.directory(), name))
            .toList();
    return access.findExistingFiles(entryPaths).stream()
        .findFirst()
        .map(entry ->
            CheckpointDiscovery.discover(List.of(entry.path()), access).checkpoints().get(0))
        .filter(model -> isAppliedTo(model, access));
  }

  String encode() {
    return String.join(":", VERSION, inputDigest, optionDigest);
  }

  /** The selection is included because after renumbering it matches other tensors. */
  private static List<String> describeLayoutChange(Map<String, String> options) {
    Map<String, String> layoutOptions = new TreeMap<>(options);
    layoutOptions.keySet().retainAll(LAYOUT_OPTIONS);
    layoutOptions.computeIfPresent(
        "renumber", (key, value) -> value.strip().equalsIgnoreCase("false") ? null : value);
    return layoutOptions.isEmpty()
        ? List.of()
        : Stream.concat(
                Stream.of(layoutOptions.toString()),
                SELECTION_OPTIONS.stream().map(key -> key + "=" + options.get(key)))
            .toList();
  }

  private static List<String> describeFiles(String path, String outputDirectory, FileAccess access)
      throws IOException {
    List<StoredFile> files = new ArrayList<>();
    for (Checkpoint checkpoint :
        CheckpointDiscovery.discover(List.of(path), access).checkpoints()) {
      Optional<StoredFile> adapterConfig =
          checkpoint.role() != Role.ADAPTER
              ? Optional.empty()
              : access.findFile(
                  PathUtils.resolve(checkpoint.directory(), SidecarNames.ADAPTER_CONFIG));
      adapterConfig.ifPresent(files::add);
      if (!isRewritten(checkpoint, outputDirectory, access)) {
        files.addAll(checkpoint.files());
      }
    }
    return files.stream()
        .map(file -> file.name() + "/" + file.length() + "/" + file.modificationTime())
        .toList();
  }

  private static boolean isRewritten(
      Checkpoint checkpoint, String outputDirectory, FileAccess access) throws IOException {
    return ModelTree.stemOf(checkpoint).isDescribedByConfig()
        && access.isSameDirectory(checkpoint.directory(), outputDirectory);
  }

  private static String computeDigest(Object value) {
    return CommitMarker.computeDigest(value.toString().getBytes(StandardCharsets.UTF_8))
        .substring(0, 32);
  }
}
