package io.tensorckpt.checkpoint;

import java.util.List;

/** Makes one checkpoint of a file and those that it references, such as an index and its shards. */
record EntryFileGrouping(Grouping.Context context) implements Grouping {
  static Checkpoint buildCheckpoint(FileScanResult entryFile, HeaderLoader headers) {
    return new CheckpointBuilder(entryFile.file().path())
        .addEntryFile(entryFile, headers::getHeader)
        .build();
  }

  @Override
  public boolean accepts(FileScanResult file, boolean isSidecar) {
    return !isSidecar;
  }

  @Override
  public List<Checkpoint> buildCheckpoints(
      List<FileScanResult> files, List<FileScanResult> sidecars) {
    return files.stream().map(file -> buildCheckpoint(file, context.headers())).toList();
  }
}
