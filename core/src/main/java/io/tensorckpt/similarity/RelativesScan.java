package io.tensorckpt.similarity;

import io.tensorckpt.aggregate.StatsRequest;
import io.tensorckpt.analysis.SpectrumRequest;
import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.diff.ModelSettings;
import io.tensorckpt.io.FileAccess;
import io.tensorckpt.option.Option;
import io.tensorckpt.option.ReadOptions;
import io.tensorckpt.scan.CheckpointFinder;
import io.tensorckpt.scan.DerivedScan;
import io.tensorckpt.scan.ScanPlan;
import io.tensorckpt.scan.StatsScan;
import io.tensorckpt.scan.TensorMetadata;
import io.tensorckpt.scan.TensorStats;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.function.BiConsumer;
import java.util.function.Supplier;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/**
 * Sketches each model in one read, and finds its nearest neighbors. Checksums confirm duplicates.
 */
public final class RelativesScan extends DerivedScan<Relative> {
  private static final long serialVersionUID = 1;
  private static final int DEFAULT_SKETCH_LENGTH = 256;

  /** Reads the file that the option {@code sketches} names. */
  public interface SketchReader extends Serializable {
    /** Passes each weight's checkpoint and sketch to {@code action}. */
    void read(String path, FileAccess access, BiConsumer<String, ModelSketch.Entry> action);
  }

  private final SketchReader sketchReader;

  public RelativesScan(ReadOptions options, SketchReader sketchReader) {
    super(options);
    this.sketchReader = sketchReader;
  }

  @Override
  protected boolean isSeparable() {
    return false;
  }

  @Override
  protected List<Relative> computeRecords(CheckpointFinder finder) {
    int sketchLength = options.get(Option.SKETCH);
    StatsRequest statistics =
        new StatsRequest(
            false,
            new double[0],
            0,
            null,
            sketchLength > 0 ? sketchLength : DEFAULT_SKETCH_LENGTH,
            false);
    NearestNeighborSearch search = new NearestNeighborSearch(finder.getConfigs());
    List<Relative> records = new ArrayList<>();
    Set<String> scannedPaths = new HashSet<>();
    planScan(statistics, finder)
        .forEach(stats -> {
          scannedPaths.add(stats.checkpoint());
          TensorMetadata tensor = stats.tensor();
          double[] sketch = stats.values() == null ? null : stats.values().sketch();
          if (stats.error() != null) {
            records.add(new Relative(stats.checkpoint(), 0, null, stats.error()));
            search.add(stats.checkpoint(), ModelSketch.Entry.UNREADABLE);
          } else if (tensor != null && !tensor.isTrainingState()) {
            search.add(stats.checkpoint(), ModelSketch.Entry.of(tensor, sketch, null));
          }
        });
    options
        .find(Option.SKETCHES)
        .ifPresent(path ->
            sketchReader.read(
                path,
                finder.getAccess(),
                (checkpoint, entry) -> {
                  if (!scannedPaths.contains(checkpoint)) {
                    search.add(checkpoint, entry);
                  }
                }));
    Supplier<List<List<Similarity>>> findNearest =
        () ->
            search.findNearest(
                scannedPaths::contains, options.get(Option.TOP), finder.getAccess().threads());
    List<List<Similarity>> nearest = findNearest.get();
    Set<String> duplicatePaths =
        nearest.stream()
            .flatMap(List::stream)
            .filter(RelativesScan::mayBeIdentical)
            .flatMap(it -> Stream.of(it.checkpoint(), it.relative()))
            .filter(scannedPaths::contains)
            .collect(Collectors.toSet());
    if (!duplicatePaths.isEmpty()) {
      CheckpointFinder duplicates = finder.restrictTo(duplicatePaths);
      computeChecksums(duplicates).forEach(search::setChecksums);
      for (Checkpoint model : duplicates.findAll(options.loaded()).checkpoints()) {
        search.setSettings(
            model.path(), ModelSettings.read(model, finder.getConfigs(), options.getLimits()));
      }
      nearest = findNearest.get();
    }
    nearest.forEach(neighbors -> records.addAll(Relative.rankAll(neighbors)));
    return records;
  }

  private static boolean mayBeIdentical(Similarity similarity) {
    return similarity.relation() == Similarity.Relation.IDENTICAL
        || Objects.equals(similarity.relativeL2(), 0.0);
  }

  /** Reads the models again, and returns each tensor's SHA-256 by checkpoint and name. */
  private Map<String, Map<String, String>> computeChecksums(CheckpointFinder finder) {
    StatsRequest statistics = new StatsRequest(true, new double[0], 0, null, 0, false);
    Map<String, Map<String, String>> checksums = new HashMap<>();
    planScan(statistics, finder)
        .forEach(stats -> {
          TensorMetadata tensor = stats.tensor();
          String sha256 = stats.values() == null ? null : stats.values().sha256();
          if (tensor != null && sha256 != null) {
            checksums
                .computeIfAbsent(stats.checkpoint(), path -> new HashMap<>())
                .put(tensor.name(), sha256);
          }
        });
    return checksums;
  }

  private ScanPlan<?, TensorStats> planScan(StatsRequest statistics, CheckpointFinder finder) {
    return ScanPlan.of(
        new StatsScan(
            options,
            new StatsScan.Request(statistics, SpectrumRequest.NONE, List.of(), null, true)),
        finder);
  }
}
