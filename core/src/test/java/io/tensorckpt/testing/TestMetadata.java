package io.tensorckpt.testing;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.checkpoint.FormatDetector;
import io.tensorckpt.format.HuggingFaceNameMapper;
import io.tensorckpt.format.Limits;
import io.tensorckpt.format.MetadataEntry;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.tensor.Tensor;
import java.io.IOException;
import java.nio.file.Path;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;

/** Reads a file's metadata and name mapping, without Spark. */
public final class TestMetadata {
  private TestMetadata() {}

  public static List<MetadataEntry> readEntries(Path path) throws IOException {
    StoredFile file =
        TestCheckpoints.ACCESS
            .findFile(TestCheckpoints.ACCESS.qualify(path.toString()))
            .orElseThrow();
    FormatDetector inspector = new FormatDetector(Limits.DEFAULT, true);
    return inspector.scan(List.of(file), TestCheckpoints.ACCESS).get(0).metadata().entries();
  }

  /** The tensors as {@code names=hf} gives them. */
  public static Map<String, Tensor> loadWithHubNames(Path path) {
    Checkpoint checkpoint = TestCheckpoints.discover(path).checkpoints().get(0);
    HuggingFaceNameMapper names = Objects.requireNonNull(checkpoint.hubNames());
    Map<String, Tensor> tensors = new LinkedHashMap<>();
    names
        .restore(checkpoint.tensors())
        .forEach(tensor -> tensors.put(tensor.name(), TestCheckpoints.loadTensor(tensor)));
    return tensors;
  }
}
