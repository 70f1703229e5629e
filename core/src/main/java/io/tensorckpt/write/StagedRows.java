package io.tensorckpt.write;

import java.io.Closeable;
import java.io.IOException;
import org.jspecify.annotations.Nullable;

/** The files in which one task attempt stages its rows, of which one is open at a time. */
final class StagedRows implements Closeable {
  /** Shorter files are not worth a request to the NameNode and a block each. */
  private static final long MIN_FILE_BYTES = 4 << 20;

  private final OutputFileSystem fileSystem;
  private final String pathPrefix;
  private final OutputFileSystem.CreateOptions createOptions;

  /** Whether only whole files can be concatenated, so that a large row needs its own. */
  private final boolean splitsFiles;

  private @Nullable StagedOutput output;
  private int fileCount;

  StagedRows(OutputFileSystem fileSystem, String pathPrefix, @Nullable String permissionsSource)
      throws IOException {
    this.fileSystem = fileSystem;
    this.pathPrefix = pathPrefix;
    splitsFiles = fileSystem.findConcatenator().filter(it -> !it.acceptsRanges()).isPresent();
    // A concatenation makes the blocks of these files those of the checkpoint.
    createOptions = new OutputFileSystem.CreateOptions(splitsFiles, permissionsSource);
  }

  RowStager.RowLocation appendRow(RowStager.Row row) throws IOException {
    if (splitsFiles
        && output != null
        && Math.max(output.length(), row.data().length) >= MIN_FILE_BYTES) {
      finish();
    }
    if (output == null) {
      fileCount++;
      output = fileSystem.createFile(getPath(), createOptions);
    }
    long start = output.length();
    output.write(row.data());
    return new RowStager.RowLocation(row.span(), getPath(), start, row.data().length);
  }

  void flush() throws IOException {
    if (output != null) {
      output.flush();
    }
  }

  void finish() throws IOException {
    if (output != null) {
      output.finish();
      output = null;
    }
  }

  private String getPath() {
    return pathPrefix + "-" + fileCount;
  }

  @Override
  public void close() throws IOException {
    if (output != null) {
      output.close();
    }
  }
}
