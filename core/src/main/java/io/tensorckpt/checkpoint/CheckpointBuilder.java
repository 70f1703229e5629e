package io.tensorckpt.checkpoint;

import io.tensorckpt.format.FileMetadata;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;

/** Builds one checkpoint from parsed headers, and records the first failure of each file. */
final class CheckpointBuilder {
  private final String path;
  private final List<FileScanResult> inspections = new ArrayList<>();
  private final Map<String, StoredFile> files = new LinkedHashMap<>();
  private final List<TensorDescriptor> tensors = new ArrayList<>();

  /** Tensors in a shard that the index does not map them to. Loaders still load them. */
  private final List<TensorDescriptor> unindexedTensors = new ArrayList<>();

  private final Map<String, FileReadException> failures = new LinkedHashMap<>();

  CheckpointBuilder(String path) {
    this.path = path;
  }

  /** Adds an entry file and the parts that it references. */
  CheckpointBuilder addEntryFile(
      FileScanResult entryFile, Function<StoredFile, FileScanResult> headerLookup) {
    addFile(entryFile, null, entryFile.file());
    for (String missingPath : entryFile.metadata().missingPaths()) {
      addFailure(
          new FileReadException(missingPath, "the file is missing")
              .withReferrer(entryFile.file().path()));
    }
    for (FileMetadata.Part part : entryFile.metadata().parts()) {
      addFile(headerLookup.apply(part.file()), part.names(), entryFile.file());
    }
    return this;
  }

  CheckpointBuilder addFailure(FileReadException failure) {
    failures.putIfAbsent(failure.file(), failure);
    return this;
  }

  Checkpoint build() {
    if (inspections.size() > 1) {
      resolveDuplicateNames();
    }
    return Checkpoint.of(
        path, inspections, List.copyOf(files.values()), tensors, List.copyOf(failures.values()));
  }

  private void addFile(
      FileScanResult inspection, @Nullable List<String> names, StoredFile entryFile) {
    inspections.add(inspection);
    files.put(inspection.file().path(), inspection.file());
    inspection.metadata().referencedFiles().forEach(file -> files.putIfAbsent(file.path(), file));
    if (inspection.error() != null) {
      addFailure(inspection.error().withReferrer(entryFile.path()));
    } else if (names == null) {
      tensors.addAll(inspection.metadata().tensors());
    } else {
      Set<String> expectedNames = new LinkedHashSet<>(names);
      for (TensorDescriptor tensor : inspection.metadata().tensors()) {
        (expectedNames.remove(tensor.name()) ? tensors : unindexedTensors).add(tensor);
      }
      if (!expectedNames.isEmpty()) {
        addFailure(
            new FileReadException(
                    inspection.file().path(), "the index maps it to this shard, but it is missing")
                .withTensorName(expectedNames.iterator().next())
                .withReferrer(entryFile.path()));
      }
    }
  }

  private void resolveDuplicateNames() {
    Map<String, TensorDescriptor> byName = new HashMap<>(2 * tensors.size());
    for (TensorDescriptor tensor : tensors) {
      TensorDescriptor duplicate = byName.put(tensor.name(), tensor);
      if (duplicate != null) {
        addFailure(
            new FileReadException(
                    tensor.file().path(),
                    "duplicate tensor name: it is also in " + duplicate.file().path())
                .withTensorName(tensor.name()));
      }
    }
    for (TensorDescriptor tensor : unindexedTensors) {
      if (byName.putIfAbsent(tensor.name(), tensor) == null) {
        tensors.add(tensor);
      }
    }
  }
}
