package io.tensorckpt.scan;

import io.tensorckpt.checkpoint.FileScanResult;
import io.tensorckpt.checkpoint.FormatDetector;
import io.tensorckpt.exec.Executor;
import io.tensorckpt.exec.Task;
import io.tensorckpt.exec.TaskScope;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.option.Option;
import io.tensorckpt.option.ReadOptions;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.ArrayList;
import java.util.List;

/** Reads the headers of files on the driver, or in tasks if there are many. */
record HeaderReader(Executor executor, ReadOptions options, boolean readsMetadataEntries) {
  private static final int DEFAULT_PARALLEL_THRESHOLD = 256;

  private record ReadHeadersTask(FormatDetector detector, List<StoredFile> files)
      implements Task<List<FileScanResult>> {
    @Override
    public List<FileScanResult> run(TaskScope scope) {
      return detector.scan(files, scope.access());
    }
  }

  List<FileScanResult> readHeaders(List<StoredFile> files) {
    FormatDetector detector = new FormatDetector(options.getLimits(), readsMetadataEntries);
    // On one machine, tasks would use the same cores and only add overhead.
    int defaultThreshold =
        executor.isDistributed() ? DEFAULT_PARALLEL_THRESHOLD : Integer.MAX_VALUE;
    // Only the driver has the listings and seek indexes of archives.
    if (files.stream().anyMatch(file -> file.member() != null)
        || files.size()
            <= options.find(Option.PARALLEL_DISCOVERY_THRESHOLD).orElse(defaultThreshold)) {
      return detector.scan(files, executor.access());
    }
    int taskCount = Math.min(files.size(), 2 * executor.parallelism());
    List<ReadHeadersTask> tasks = new ArrayList<>();
    for (long task = 0; task < taskCount; task++) {
      List<StoredFile> taskFiles =
          files.subList(
              (int) (task * files.size() / taskCount),
              (int) ((task + 1) * files.size() / taskCount));
      tasks.add(new ReadHeadersTask(detector, new ArrayList<>(taskFiles)));
    }
    try {
      return executor.run(tasks).stream().flatMap(List::stream).toList();
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }
}
