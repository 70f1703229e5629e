package io.tensorckpt.scan;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.checkpoint.Role;
import io.tensorckpt.checkpoint.TensorAliases;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.option.ReadOptions;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.transform.Transforms;
import io.tensorckpt.transform.quant.Dequantize;
import io.tensorckpt.transform.quant.StoredSchemes;
import java.io.Serializable;
import java.time.Instant;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.Consumer;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** Describes each checkpoint from its headers. */
public final class CheckpointsScan extends HeaderScan<CheckpointsScan.Entry> {
  private static final long serialVersionUID = 1;

  /** A checkpoint, with either its totals or an error. */
  public record Entry(String checkpoint, @Nullable Totals totals, @Nullable Failure error)
      implements Serializable {}

  /**
   * @param parameterCount null if some weights cannot be decoded
   * @param dtype the one with the most elements
   */
  public record Totals(
      String format,
      Role role,
      long fileCount,
      long byteCount,
      long tensorCount,
      @Nullable Long parameterCount,
      @Nullable DType dtype,
      @Nullable String quantization,
      Instant modified)
      implements Serializable {}

  public CheckpointsScan(ReadOptions options) {
    super(options);
  }

  @Override
  protected void plan(CheckpointFinder finder, Consumer<Entry> items) {
    planEachCheckpoint(
        finder,
        checkpoint ->
            Stream.of(new Entry(checkpoint.path(), computeTotals(checkpoint, finder), null)),
        (path, failure) -> new Entry(path, null, failure),
        items);
  }

  private static Totals computeTotals(Checkpoint checkpoint, CheckpointFinder finder) {
    Role role = checkpoint.role();
    Checkpoint decoded =
        finder.transform(checkpoint, new Transforms(List.of(new Dequantize(true))));
    Set<String> aliases = TensorAliases.findAliases(decoded).keySet();
    long parameterCount =
        decoded.tensors().stream()
            .filter(it ->
                it.dtype().isFloating()
                    && !aliases.contains(it.name())
                    && (role != Role.MODEL || !it.isTrainingState()))
            .mapToLong(TensorDescriptor::numel)
            .sum();
    boolean isDecoded =
        decoded.failure() == null
            && decoded.tensors().stream().allMatch(it -> it.undecoded() == null);
    Map<String, String> schemes = StoredSchemes.of(checkpoint, finder.getConfigs());
    return new Totals(
        checkpoint.format(),
        role,
        checkpoint.files().size(),
        checkpoint.files().stream().mapToLong(StoredFile::length).sum(),
        checkpoint.tensors().size(),
        isDecoded ? parameterCount : null,
        TensorDescriptor.findDominantKey(checkpoint.tensors(), TensorDescriptor::dtype),
        TensorDescriptor.findDominantKey(
            checkpoint.untransformedTensors(), it -> schemes.get(it.storedName())),
        Instant.ofEpochMilli(
            checkpoint.files().stream().mapToLong(StoredFile::modificationTime).max().orElse(0)));
  }
}
