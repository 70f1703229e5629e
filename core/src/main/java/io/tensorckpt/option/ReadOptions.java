package io.tensorckpt.option;

import io.tensorckpt.format.Limits;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import org.jspecify.annotations.Nullable;

/**
 * The validated options of a read.
 *
 * @param base null unless the option {@code base} or {@code pairsTable} is set. For a table, its
 *     paths correspond to those of {@code loaded}, by index
 */
public record ReadOptions(
    Options values,
    InputOptions loaded,
    @Nullable InputOptions base,
    OnError onError,
    Defaults defaults)
    implements Serializable {
  /**
   * Parses and validates {@code given}.
   *
   * @param paths to load, in addition to those that the options name
   */
  public static ReadOptions parse(
      List<String> paths, Map<String, String> given, Defaults defaults) {
    Options values = new Options(given);
    values.validate(option -> option.scope() != Option.Scope.WRITE);
    List<String> allPaths = new ArrayList<>(paths);
    values.find(Option.PATH).ifPresent(allPaths::add);
    values.find(Option.PATHS).ifPresent(allPaths::addAll);
    Optional<List<String>> basePaths =
        values.find(Option.PAIRS_TABLE).isPresent()
            ? values.find(Option.PAIR_BASES).or(() -> Optional.of(List.of()))
            : values.find(Option.BASE).map(List::of);
    boolean dropsCorruptFiles =
        values.find(Option.IGNORE_CORRUPT_FILES).orElse(defaults.ignoreCorruptFiles());
    return new ReadOptions(
        values,
        InputOptions.parse(allPaths, values, false, false, defaults),
        basePaths
            .map(it -> InputOptions.parse(it, values.forBase(), true, true, defaults))
            .orElse(null),
        values.find(Option.ON_ERROR).orElse(dropsCorruptFiles ? OnError.DROP : OnError.FAIL),
        defaults);
  }

  public <T> T get(Option<T> option) {
    return values.get(option);
  }

  public <T> Optional<T> find(Option<T> option) {
    return values.find(option);
  }

  /**
   * Returns a copy for a view that only aggregates values. It also decodes the weights that need a
   * run-time transform, which cannot be written as a plain model.
   *
   * @param decodesByDefault the default of the option {@code dequantize}
   */
  public ReadOptions forAnalysis(boolean decodesByDefault) {
    return new ReadOptions(
        values,
        InputOptions.parse(loaded.paths(), values, true, decodesByDefault, defaults),
        base,
        onError,
        defaults);
  }

  /** Returns a copy that reports failures as rows. */
  public ReadOptions forAudit() {
    return new ReadOptions(values, loaded, base, OnError.ROW, defaults);
  }

  /** Returns a copy whose streams take all complete checkpoints in one batch. */
  public ReadOptions withoutBatchLimits() {
    return new ReadOptions(
        values.without(Option.MAX_FILES_PER_TRIGGER, Option.MAX_BYTES_PER_TRIGGER),
        loaded,
        base,
        onError,
        defaults);
  }

  public boolean hasPairsTable() {
    return find(Option.PAIRS_TABLE).isPresent();
  }

  public boolean ignoresMissingFiles() {
    return find(Option.IGNORE_MISSING_FILES).orElse(defaults.ignoreMissingFiles());
  }

  public List<String> getPartitionColumns() {
    return find(Option.PARTITION_COLUMNS).orElse(List.of());
  }

  public Limits getLimits() {
    return new Limits(
        get(Option.MAX_TENSORS),
        get(Option.MAX_DEPTH),
        get(Option.MAX_EXPANSION),
        get(Option.MAX_HEADER_BYTES),
        get(Option.IGNORE_TRAILING_BYTES));
  }
}
