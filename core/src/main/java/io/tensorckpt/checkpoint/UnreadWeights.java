package io.tensorckpt.checkpoint;

import io.tensorckpt.checkpoint.FileScanResult.Status;
import io.tensorckpt.format.Limits;
import io.tensorckpt.format.index.HubFileNames;
import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.io.Threads;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/** Selects the skipped files that an audit must report, because they could hold weights. */
public final class UnreadWeights {
  private static final String ARRAY_STORE = "Orbax or Zarr without _METADATA";
  private static final Pattern ARRAY_STORE_MARKER =
      Pattern.compile("manifest\\.ocdbt|_sharding|zarr\\.json");
  private static final Pattern EXPORT_DIRECTORY =
      Pattern.compile(
          "(?is).*(openvino|core_?ml|onnx|tflite|litert|executorch|saved_?model|tensorflow|flax|jax"
              + "|export).*|tf([_-].*)?|variables|.*\\.ml(package|modelc)");
  private static final Set<String> EXPORT_FORMATS =
      Set.of("OpenVINO", "ExecuTorch", "ORT", "Core ML", "Compiled PyTorch");
  private static final String RUST_MODEL = "rust_model.ot";

  private final Set<String> hubModelDirectories = new HashSet<>();
  private final Set<String> modelStemPaths = new HashSet<>();
  private final OpaqueFileDetector detector;

  /**
   * Creates a classifier.
   *
   * @param originals the checkpoints that a skipped file may be a copy of
   */
  public UnreadWeights(List<Checkpoint> originals, FileAccess access, Limits limits) {
    detector = new OpaqueFileDetector(access, limits);
    for (Checkpoint original : originals) {
      if (original.role() == Role.MODEL
          && !original.inspections().isEmpty()
          && original.inspections().get(0).status() != Status.UNSUPPORTED) {
        StoredFile entryFile = original.inspections().get(0).file();
        modelStemPaths.add(getStemPath(entryFile));
        if (HubFileNames.isPytorchModel(entryFile.name())) {
          hubModelDirectories.add(entryFile.parentDirectory());
        }
      }
    }
  }

  /** Returns the directories that could hold the original of one of {@code skippedFiles}. */
  public static Set<String> listOriginalDirectories(List<FileScanResult> skippedFiles) {
    return skippedFiles.stream()
        .filter(UnreadWeights::isExport)
        .flatMap(it -> PathUtils.listAncestors(it.file().path()))
        .collect(Collectors.toSet());
  }

  /**
   * Returns those of {@code skippedFiles} that could hold weights. The status is COPY for another
   * format's copy of one of the originals, and otherwise UNSUPPORTED. The files of an array store
   * are merged into one result, whose path is the store's directory.
   */
  public List<FileScanResult> classify(List<FileScanResult> skippedFiles) {
    Set<String> storeDirectories =
        skippedFiles.stream()
            .filter(it -> isUnrecognized(it) && isArrayStoreMarker(it.file().name()))
            .map(it -> it.file().parentDirectory())
            .collect(Collectors.toSet());
    Map<String, StoredFile> stores = new LinkedHashMap<>();
    List<FileScanResult> unread = new ArrayList<>();
    List<StoredFile> unrecognized = new ArrayList<>();
    for (FileScanResult skipped : skippedFiles) {
      StoredFile file = skipped.file();
      if (skipped.hasUnreadWeights()) {
        unread.add(skipped);
      } else if (isUnrecognized(skipped)) {
        PathUtils.listAncestors(file.path())
            .filter(storeDirectories::contains)
            .reduce((inner, outer) -> outer)
            .ifPresentOrElse(
                directory -> stores.put(directory, addToStore(directory, file, stores)),
                () -> unrecognized.add(file));
      }
    }
    stores.values().forEach(store -> unread.add(FileScanResult.unsupported(store, ARRAY_STORE)));
    detector
        .access()
        .threads()
        .map(Threads.MAX_CONCURRENT_REQUESTS, unrecognized, this::inspectFile)
        .forEach(result -> result.ifPresent(unread::add));
    return unread.stream().map(this::assignStatus).toList();
  }

  static boolean isArrayStoreMarker(String fileName) {
    return ARRAY_STORE_MARKER.matcher(fileName).matches();
  }

  private Optional<FileScanResult> inspectFile(StoredFile file) {
    return detector.detectFormat(file).map(format -> FileScanResult.unsupported(file, format));
  }

  private static StoredFile addToStore(
      String directory, StoredFile file, Map<String, StoredFile> stores) {
    StoredFile store = stores.get(directory);
    long length = file.length() + (store == null ? 0 : store.length());
    return new StoredFile(directory, length, file.modificationTime(), file.version(), null);
  }

  private FileScanResult assignStatus(FileScanResult unread) {
    Status status =
        isExport(unread) && hasOriginal(unread.file()) ? Status.COPY : Status.UNSUPPORTED;
    return new FileScanResult(
        unread.file(), status, unread.format(), unread.metadata(), unread.error());
  }

  /** An original is in the same directory, or is the parent of a directory of exports. */
  private boolean hasOriginal(StoredFile file) {
    Stream<String> parentsOfExports =
        PathUtils.listAncestors(file.path())
            .filter(
                directory -> EXPORT_DIRECTORY.matcher(PathUtils.getFileName(directory)).matches())
            .map(PathUtils::getParent);
    return modelStemPaths.contains(getStemPath(file))
        || Stream.concat(Stream.of(file.parentDirectory()), parentsOfExports)
            .anyMatch(hubModelDirectories::contains);
  }

  private static boolean isExport(FileScanResult file) {
    return file.status() == Status.COPY
        || file.file().name().equals(RUST_MODEL)
        || (file.format() != null && EXPORT_FORMATS.contains(file.format()));
  }

  private static boolean isUnrecognized(FileScanResult file) {
    return file.status() == Status.SKIPPED && file.format() == null;
  }

  private static String getStemPath(StoredFile file) {
    return PathUtils.resolve(file.parentDirectory(), PathUtils.getStem(file.name()));
  }
}
