package io.tensorckpt.scan;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.checkpoint.DiscoveryResult;
import io.tensorckpt.checkpoint.FileScanResult;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.option.Option;
import io.tensorckpt.option.ReadOptions;
import java.util.List;
import java.util.stream.Stream;

/**
 * What a query loads. In a stream, these are only the files of the current batch.
 *
 * @param prunedSidecars those of {@code checkpoints} that a path filter or the batch omits
 * @param isUnfiltered whether no option and no batch hides files of the listed directories
 */
public record SelectedFiles(
    String root,
    List<Checkpoint> checkpoints,
    List<FileScanResult> skippedFiles,
    List<StoredFile> prunedSidecars,
    boolean isStreamBatch,
    boolean isUnfiltered) {

  public static SelectedFiles of(CheckpointFinder finder) {
    ReadOptions options = finder.getOptions();
    DiscoveryResult found = finder.findFiltered(options.loaded());
    MicroBatchFiles batch = finder.getBatchFiles();
    boolean isStreamBatch = !batch.equals(MicroBatchFiles.ALL);
    List<FileScanResult> skippedFiles =
        found.skippedFiles().stream().filter(it -> !batch.isOld().test(it.file())).toList();
    return new SelectedFiles(
        found.root(),
        found.checkpoints().stream().filter(it -> !it.files().isEmpty()).toList(),
        skippedFiles,
        finder.findPrunedSidecars(
            new DiscoveryResult(found.root(), found.checkpoints(), skippedFiles)),
        isStreamBatch,
        !isStreamBatch
            && Stream.of(Option.PATH_GLOB_FILTER, Option.MODIFIED_AFTER, Option.MODIFIED_BEFORE)
                .allMatch(option -> options.find(option).isEmpty()));
  }
}
