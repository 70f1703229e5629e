package io.tensorckpt.write;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.checkpoint.IntegrityChecks;
import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.io.Threads;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeSet;
import java.util.concurrent.ConcurrentHashMap;
import java.util.stream.Collectors;

/**
 * Fails a write whose input has a zeroed tail or an empty weight, as an audit would report them.
 */
final class InputValidator {
  private static final byte[] GGUF_MAGIC = {'G', 'G', 'U', 'F'};

  private InputValidator() {}

  /**
   * @param tensors the tensors to write
   * @param inputFiles every file that their values are read from, adapters and summands included
   * @throws FileReadException for the first problem that affects the output
   */
  static void validate(
      List<TensorDescriptor> tensors, Set<StoredFile> inputFiles, FileAccess access)
      throws IOException {
    List<TensorDescriptor> emptyTensors =
        tensors.stream().filter(tensor -> tensor.numel() == 0).toList();
    Set<String> emptyNames =
        emptyTensors.stream().map(TensorDescriptor::storedName).collect(Collectors.toSet());
    // Headers are parsed again only for the few files that may have a problem.
    Set<String> suspectPaths = ConcurrentHashMap.newKeySet();
    emptyTensors.forEach(tensor -> suspectPaths.add(tensor.file().path()));
    access
        .threads()
        .forEach(
            Threads.MAX_CONCURRENT_REQUESTS,
            List.copyOf(inputFiles),
            file -> {
              if (endsWithZeros(file, access)) {
                suspectPaths.add(file.path());
              }
            });
    List<Checkpoint> checkpoints = findCheckpoints(suspectPaths, tensors, access);
    Set<String> inputPaths = inputFiles.stream().map(StoredFile::path).collect(Collectors.toSet());
    List<Map<String, String>> problems = IntegrityChecks.checkTensors(checkpoints, access);
    for (int i = 0; i < checkpoints.size(); i++) {
      for (TensorDescriptor tensor : checkpoints.get(i).readableTensors()) {
        String problem = problems.get(i).get(tensor.name());
        if (problem != null
            && (tensor.numel() == 0
                ? emptyNames.contains(tensor.storedName())
                : SourceMetadata.listInputFiles(List.of(tensor)).stream()
                    .map(StoredFile::path)
                    .anyMatch(inputPaths::contains))) {
          throw new FileReadException(checkpoints.get(i).path(), problem)
              .withTensorName(tensor.name());
        }
      }
    }
  }

  /** Returns the GGUF checkpoints, as stored, that have a file among {@code files}. */
  static List<Checkpoint> findGgufCheckpoints(Set<StoredFile> files, FileAccess access)
      throws IOException {
    Set<String> paths = ConcurrentHashMap.newKeySet();
    access
        .threads()
        .forEach(
            Threads.MAX_CONCURRENT_REQUESTS,
            List.copyOf(files),
            file -> {
              if (startsWithGgufMagic(file, access)) {
                paths.add(file.path());
              }
            });
    return findCheckpoints(paths, List.of(), access);
  }

  private static boolean startsWithGgufMagic(StoredFile file, FileAccess access)
      throws IOException {
    if (file.length() < GGUF_MAGIC.length) {
      return false;
    }
    try (ReadSession session = new ReadSession(access)) {
      return Arrays.equals(ByteSource.of(file).toArray(session, 0, GGUF_MAGIC.length), GGUF_MAGIC);
    }
  }

  /** Returns the checkpoints, as stored, that have a file among {@code paths}. */
  private static List<Checkpoint> findCheckpoints(
      Set<String> paths, List<TensorDescriptor> tensors, FileAccess access) throws IOException {
    Set<String> directories = new TreeSet<>();
    paths.forEach(path -> directories.add(PathUtils.getParent(path)));
    // A model's external data may lie in a subdirectory.
    tensors.stream()
        .map(tensor -> tensor.file().parentDirectory())
        .distinct()
        .filter(directory -> paths.stream().anyMatch(path -> PathUtils.isWithin(path, directory)))
        .forEach(directories::add);
    List<Checkpoint> checkpoints = new ArrayList<>();
    for (String directory : directories) {
      SidecarFiles.discoverFiles(directory, false, access).checkpoints().stream()
          .filter(checkpoint ->
              checkpoint.files().stream().map(StoredFile::path).anyMatch(paths::contains))
          .forEach(checkpoints::add);
    }
    return checkpoints;
  }

  private static boolean endsWithZeros(StoredFile file, FileAccess access) throws IOException {
    if (file.length() < Long.BYTES) {
      return false;
    }
    try (ReadSession session = new ReadSession(access)) {
      return ByteSource.of(file).read(session, file.length() - Long.BYTES, Long.BYTES).getLong(0)
          == 0;
    }
  }
}
