package io.tensorckpt.fuzz;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.checkpoint.CheckpointDiscovery;
import io.tensorckpt.checkpoint.DiscoveryFilter;
import io.tensorckpt.checkpoint.FormatDetector;
import io.tensorckpt.checkpoint.TrainerLog;
import io.tensorckpt.finding.Finding;
import io.tensorckpt.format.ConfigFiles;
import io.tensorckpt.format.HuggingFaceNameMapper;
import io.tensorckpt.format.Limits;
import io.tensorckpt.format.tokenizer.TokenizerFile;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.manifest.Manifest;
import io.tensorckpt.manifest.ManifestFinder;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.testing.Rows;
import io.tensorckpt.testing.TestCheckpoints;
import io.tensorckpt.transform.InputPaths;
import io.tensorckpt.transform.Transform;
import io.tensorckpt.transform.Transforms;
import io.tensorckpt.transform.merge.Adapter;
import io.tensorckpt.transform.quant.Dequantize;
import io.tensorckpt.transform.quant.QuantizedWeight;
import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/**
 * The result of loading a path: tensors or a descriptive error. Any other failure is an
 * AssertionError.
 */
record LoadResult(List<TensorSample> rows, @Nullable String error) {
  /**
   * A small valid file may expand to gigabytes, so only this many bytes are read at each end of a
   * tensor.
   */
  private static final int MAX_SAMPLE_BYTES = 16 << 10;

  private static final int MAX_TOTAL_BYTES = 1 << 20;

  static final LoadResult NO_SUCH_FIXTURE = new LoadResult(List.of(), "no such fixture");

  record TensorSample(String name, DType dtype, Shape shape, ByteBuffer start) {}

  static LoadResult parseTrainerLog(byte[] content) {
    try {
      TrainerLog.parseHistory(new ByteArrayInputStream(content));
      return new LoadResult(List.of(), null);
    } catch (IOException | InvalidDataException e) {
      return new LoadResult(
          List.of(), requireDescriptiveMessage(FileReadException.of(TrainerLog.FILE, e)));
    }
  }

  static LoadResult parseTokenizer(Path file) {
    try {
      new TokenizerFile(TestCheckpoints.ACCESS.findExistingFiles(List.of("file:" + file)).get(0))
          .readVocabulary(TestCheckpoints.ACCESS);
      return new LoadResult(List.of(), null);
    } catch (FileReadException e) {
      return new LoadResult(List.of(), requireDescriptiveMessage(e));
    }
  }

  static void audit(Path directory) {
    for (Finding finding : Rows.audit(directory).findings()) {
      if (finding.detail().contains("internal error")) {
        throw new AssertionError(finding.detail());
      }
    }
  }

  static List<Manifest> findManifests(Path directory) {
    String root = "file:" + directory;
    try {
      return new ManifestFinder(TestCheckpoints.ACCESS)
          .findManifests(
              TestCheckpoints.ACCESS.listFiles(root, name -> false), List.of(), List.of(root));
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  static LoadResult parseManifests(Path directory) {
    return new LoadResult(
        List.of(),
        findManifests(directory).stream()
            .map(Manifest::failure)
            .filter(Objects::nonNull)
            .map(LoadResult::requireDescriptiveMessage)
            .findFirst()
            .orElse(null));
  }

  /** Loads {@code path} on the caller's thread, where its CPU time can be measured. */
  static LoadResult of(String path, boolean includeMetadata) {
    FormatDetector inspector = new FormatDetector(Limits.DEFAULT, includeMetadata);
    List<TensorSample> rows = new ArrayList<>();
    List<String> errors = new ArrayList<>();
    List<Checkpoint> discovered = discoverCheckpoints(path, inspector);
    for (Checkpoint stored : discovered) {
      Checkpoint checkpoint = applyModelTransforms(stored, discovered, path);
      try {
        if (checkpoint.failure() != null) {
          throw checkpoint.failure();
        }
        read(checkpoint.tensors(), null, rows);
        if (includeMetadata && checkpoint.hubNames() != null) {
          readRestored(checkpoint);
        }
      } catch (FileReadException e) {
        errors.add(requireDescriptiveMessage(e));
      }
    }
    return errors.isEmpty()
        ? new LoadResult(rows, null)
        : new LoadResult(List.of(), String.join("\n", errors));
  }

  /**
   * If the directory has a model config, dequantizes the model and merges the directory's adapter.
   */
  private static Checkpoint applyModelTransforms(
      Checkpoint stored, List<Checkpoint> all, String directory) {
    if (!stored.fileName().equals("model.safetensors")
        || !Files.exists(Path.of(directory, "config.json"))) {
      return stored;
    }
    Transform checked =
        (tensors, context) -> {
          QuantizedWeight.requireDecoded(tensors);
          return tensors;
        };
    boolean isAdapted = Files.exists(Path.of(directory, "adapter_config.json"));
    return new Transforms(
            List.of(
                new Dequantize(),
                isAdapted ? new Adapter(new InputPaths(List.of(directory)), directory) : checked))
        .apply(
            new Transform.Context(
                stored, new ConfigFiles(TestCheckpoints.ACCESS, Set.of()), path -> all));
  }

  private static List<Checkpoint> discoverCheckpoints(String path, FormatDetector inspector) {
    return CheckpointDiscovery.discover(
            List.of(path),
            new ConfigFiles(TestCheckpoints.ACCESS, Set.of()),
            DiscoveryFilter.ALL,
            files ->
                files.stream()
                    .flatMap(file -> inspector.scan(List.of(file), TestCheckpoints.ACCESS).stream())
                    .toList())
        .checkpoints();
  }

  private static void readRestored(Checkpoint checkpoint) {
    try {
      read(checkpoint.tensors(), checkpoint.hubNames(), new ArrayList<>());
    } catch (FileReadException e) {
      requireDescriptiveMessage(e);
    }
  }

  private static void read(
      List<TensorDescriptor> tensors,
      @Nullable HuggingFaceNameMapper names,
      List<TensorSample> rows) {
    long remainingBytes = MAX_TOTAL_BYTES;
    for (TensorDescriptor stored : tensors) {
      try (ReadSession session = new ReadSession(TestCheckpoints.ACCESS)) {
        TensorDescriptor tensor = names == null ? stored : names.restore(List.of(stored)).get(0);
        ByteSource data = tensor.data();
        data.collectFileRanges(0, data.length(), session::prefetch);
        int count = (int) Math.min(MAX_SAMPLE_BYTES, data.length());
        ByteBuffer start = data.read(session, 0, count);
        if (count < data.length()
            && (data.findSequentialSource() == null || data.length() <= remainingBytes)) {
          data.read(session, data.length() - count, count);
        }
        rows.add(new TensorSample(tensor.name(), tensor.dtype(), tensor.shape(), start));
        remainingBytes -= Math.max(data.length(), MAX_TOTAL_BYTES >> 10);
      } catch (IOException | RuntimeException e) {
        throw stored.wrapReadFailure(e);
      }
      if (remainingBytes <= 0) {
        return;
      }
    }
  }

  /**
   * Returns the message. A reader's own errors have no cause; any other unchecked exception is a
   * bug.
   */
  private static String requireDescriptiveMessage(FileReadException error) {
    Throwable cause = error.getCause();
    if (cause instanceof RuntimeException
        || (cause != null && error.getMessage().contains(cause.getClass().getName()))) {
      throw new AssertionError(error.getMessage(), cause);
    }
    return error.getMessage();
  }
}
