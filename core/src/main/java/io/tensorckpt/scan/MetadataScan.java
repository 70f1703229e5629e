package io.tensorckpt.scan;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.format.MetadataEntry;
import io.tensorckpt.option.ReadOptions;
import java.io.Serializable;
import java.util.function.Consumer;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** Lists what checkpoints store besides tensors. */
public final class MetadataScan extends HeaderScan<MetadataScan.Entry> {
  private static final long serialVersionUID = 1;

  public record Entry(
      String checkpoint,
      @Nullable String file,
      @Nullable MetadataEntry metadata,
      @Nullable Failure error)
      implements Serializable {}

  public MetadataScan(ReadOptions options) {
    super(options);
  }

  @Override
  protected boolean needsMetadataEntries() {
    return true;
  }

  @Override
  protected void plan(CheckpointFinder finder, Consumer<Entry> items) {
    planEachCheckpoint(
        finder,
        MetadataScan::listEntries,
        (path, error) -> new Entry(path, null, null, error),
        items);
  }

  private static Stream<Entry> listEntries(Checkpoint checkpoint) {
    return checkpoint.inspections().stream()
        .flatMap(inspection ->
            inspection.metadata().entries().stream()
                .map(metadata ->
                    new Entry(checkpoint.path(), inspection.file().path(), metadata, null)));
  }
}
