package io.tensorckpt.checkpoint;

import io.tensorckpt.format.index.ShardName;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.StoredFile;
import java.util.ArrayList;
import java.util.BitSet;
import java.util.Comparator;
import java.util.List;
import java.util.Optional;
import java.util.stream.Collectors;
import java.util.stream.IntStream;

/** Groups files such as {@code model-00001-of-00004.safetensors} that no index references. */
record NumberedShardGrouping(Grouping.Context context) implements Grouping {
  private static final int MAX_REPORTED_MISSING = 1000;

  static Optional<String> findGlob(StoredFile file) {
    return ShardName.of(file).map(ShardName::toGlob);
  }

  @Override
  public boolean accepts(FileScanResult file, boolean isSidecar) {
    return !isSidecar && file.metadata().parts().isEmpty() && findGlob(file.file()).isPresent();
  }

  @Override
  public List<Checkpoint> buildCheckpoints(
      List<FileScanResult> files, List<FileScanResult> sidecars) {
    List<Checkpoint> checkpoints = new ArrayList<>();
    files.stream()
        .sorted(Comparator.comparing(shard -> shard.file().path()))
        .collect(Collectors.groupingBy(shard -> findGlob(shard.file()).orElseThrow()))
        .forEach((glob, shards) -> checkpoints.addAll(buildCheckpoints(glob, shards)));
    return checkpoints;
  }

  private List<Checkpoint> buildCheckpoints(String glob, List<FileScanResult> shards) {
    StoredFile first = shards.get(0).file();
    ShardName name = ShardName.of(first).orElseThrow();
    BitSet present = new BitSet();
    shards.forEach(shard -> present.set(ShardName.of(shard.file()).orElseThrow().number()));
    // Some writers number shards from 0 to count - 1.
    int start = present.get(0) ? 0 : 1;
    int[] missingNumbers =
        IntStream.range(start, start + name.count())
            .filter(number -> !present.get(number))
            .limit(MAX_REPORTED_MISSING)
            .toArray();
    if (missingNumbers.length > 0
        && !context.listing().isInListedDirectory(first)
        && !context.listing().hasGlob(glob)) {
      return shards.stream()
          .map(shard -> EntryFileGrouping.buildCheckpoint(shard, context.headers()))
          .toList();
    }
    CheckpointBuilder builder = new CheckpointBuilder(glob);
    shards.forEach(shard -> builder.addEntryFile(shard, context.headers()::getHeader));
    for (int number : missingNumbers) {
      builder.addFailure(new FileReadException(name.getShardPath(number), "this shard is missing"));
    }
    return List.of(builder.build());
  }
}
