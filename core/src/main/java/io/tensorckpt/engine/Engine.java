package io.tensorckpt.engine;

import io.tensorckpt.exec.Executor;
import io.tensorckpt.option.Defaults;
import io.tensorckpt.option.ReadOptions;
import io.tensorckpt.report.Report;
import io.tensorckpt.streaming.DirectoryPoller;
import io.tensorckpt.view.FindingsView;
import io.tensorckpt.view.View;
import io.tensorckpt.view.ViewType;
import io.tensorckpt.write.Conversion;
import io.tensorckpt.write.WriteOptions;
import java.io.IOException;
import java.util.List;
import java.util.Map;
import java.util.function.Predicate;

/** Runs queries and conversions on an executor. Options are given as a user spells them. */
public record Engine(Executor executor, Defaults defaults) {
  /** Plans the view that {@code options} name, with the columns that pass {@code isSelected}. */
  public PlannedQuery<?> query(
      List<String> paths, Map<String, String> options, Predicate<String> isSelected) {
    View<?> view = createView(paths, options);
    ViewType.rejectUnusedPublicKey(view.getOptions());
    return PlannedQuery.of(view, isSelected, executor);
  }

  /** Runs the stats, diff or relatives view that {@code options} name, and reports on it. */
  public Report createReport(List<String> paths, Map<String, String> options, ReportRunner runner) {
    return runner.createReport(createView(paths, options), executor);
  }

  public DirectoryPoller createPoller(List<String> paths, Map<String, String> options) {
    View<?> view = createView(paths, options);
    return new DirectoryPoller(view.getOptions(), view instanceof FindingsView, executor);
  }

  /** Applies {@code readOptions} to the checkpoints under {@code source}, and writes the result. */
  public Conversion.Result convert(
      String source,
      Map<String, String> readOptions,
      WriteOptions writeOptions,
      Conversion.Mode mode)
      throws IOException {
    return new ConversionRunner(executor, defaults)
        .convert(source, readOptions, writeOptions, mode);
  }

  private View<?> createView(List<String> paths, Map<String, String> options) {
    return ViewType.createView(ReadOptions.parse(paths, options, defaults));
  }
}
