package io.tensorckpt.similarity;

import io.tensorckpt.checkpoint.NaturalOrder;
import io.tensorckpt.diff.ConfigComparison;
import io.tensorckpt.diff.ModelSettings;
import io.tensorckpt.format.ConfigFiles;
import io.tensorckpt.io.Threads;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.TreeMap;
import java.util.function.Predicate;

/** Finds each model's nearest neighbors on one machine. Spark runs the same steps as shuffles. */
public final class NearestNeighborSearch {

  private final Map<String, List<ModelSketch.Entry>> entriesByCheckpoint =
      new TreeMap<>(NaturalOrder::compare);
  private final Map<String, ModelSettings> settingsByCheckpoint = new HashMap<>();
  private final ConfigFiles configs;

  NearestNeighborSearch(ConfigFiles configs) {
    this.configs = configs;
  }

  void add(String checkpoint, ModelSketch.Entry entry) {
    entriesByCheckpoint.computeIfAbsent(checkpoint, path -> new ArrayList<>()).add(entry);
  }

  /** Sets the settings of a model's config, which identical models must share. */
  void setSettings(String checkpoint, ModelSettings settings) {
    settingsByCheckpoint.put(checkpoint, settings);
  }

  private Similarity compareModels(ModelSketch model, ModelSketch relative) {
    Similarity similarity = Similarity.of(model, relative);
    ModelSettings settings = settingsByCheckpoint.get(model.checkpoint());
    ModelSettings relativeSettings = settingsByCheckpoint.get(relative.checkpoint());
    boolean hasOtherConfig =
        similarity.relation() == Similarity.Relation.IDENTICAL
            && settings != null
            && relativeSettings != null
            && !ConfigComparison.compare(settings, relativeSettings, List.of(), configs)
                .differences()
                .isEmpty();
    return hasOtherConfig ? similarity.asDerived() : similarity;
  }

  /** Sets the checksums of a model's tensors, given by tensor name. */
  void setChecksums(String checkpoint, Map<String, String> sha256ByName) {
    Objects.requireNonNull(entriesByCheckpoint.get(checkpoint))
        .replaceAll(entry -> entry.withSha256(sha256ByName.get(entry.name())));
  }

  /** Returns the {@code top} nearest neighbors of each selected model, in order. */
  public List<List<Similarity>> findNearest(
      Predicate<String> isSelected, int top, Threads threads) {
    Map<String, ModelSketch> models = new LinkedHashMap<>();
    entriesByCheckpoint.forEach(
        (path, entries) -> models.put(path, new ModelSketch(path, entries)));
    models.values().removeIf(model -> !model.hasWeights());
    Map<Long, List<Fingerprint>> buckets = new HashMap<>();
    for (Fingerprint fingerprint :
        threads.map(
            Threads.CORE_COUNT, List.copyOf(models.values()), ModelSketch::computeFingerprint)) {
      Arrays.stream(fingerprint.computeBuckets(models.size()))
          .forEach(
              bucket -> buckets.computeIfAbsent(bucket, key -> new ArrayList<>()).add(fingerprint));
    }
    Map<String, List<Fingerprint.Candidate>> candidates = new HashMap<>();
    buckets.forEach((bucket, members) -> {
      if (members.stream().map(Fingerprint::checkpoint).anyMatch(isSelected)) {
        Fingerprint.findCandidates(bucket, members, top)
            .forEach(it ->
                candidates.computeIfAbsent(it.checkpoint(), path -> new ArrayList<>()).add(it));
      }
    });
    return threads.map(
        Threads.CORE_COUNT,
        models.values().stream().filter(model -> isSelected.test(model.checkpoint())).toList(),
        model ->
            Similarity.selectNearest(
                Fingerprint.selectCandidates(
                        candidates.getOrDefault(model.checkpoint(), List.of()), top)
                    .stream()
                    .map(it ->
                        compareModels(model, Objects.requireNonNull(models.get(it.relative()))))
                    .toList(),
                top));
  }
}
