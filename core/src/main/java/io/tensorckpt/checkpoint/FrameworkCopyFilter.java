package io.tensorckpt.checkpoint;

import io.tensorckpt.format.index.HubFileNames;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.io.StoredFile;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.stream.Stream;

/** Finds the TensorFlow, Flax and TFLite copies of a PyTorch model in a Hugging Face repository. */
final class FrameworkCopyFilter {
  private static final String REASON =
      "it is another framework's copy of the model beside it; load its own path to read it";

  private final Set<String> pytorchModelDirectories = new HashSet<>();

  FrameworkCopyFilter(List<FileScanResult> candidates) {
    candidates.stream()
        .map(FileScanResult::file)
        .filter(file -> HubFileNames.isPytorchModel(file.name()))
        .forEach(file -> pytorchModelDirectories.add(file.parentDirectory()));
  }

  boolean contains(StoredFile file) {
    return !pytorchModelDirectories.isEmpty()
        && HubFileNames.isOtherFrameworkModel(file.name())
        && PathUtils.listAncestors(file.path()).anyMatch(pytorchModelDirectories::contains);
  }

  static Stream<FileScanResult> markAsCopy(FileScanResult copy) {
    return copy.streamWithReferencedFiles()
        .map(file ->
            FileScanResult.withoutMetadata(
                file, FileScanResult.Status.COPY, copy.format(), REASON));
  }
}
