package io.tensorckpt.view;

import io.tensorckpt.option.Option;
import io.tensorckpt.option.OptionType;
import io.tensorckpt.option.ReadOptions;
import java.util.List;
import java.util.Locale;

/** The values of the option {@code view}. */
public enum ViewType {
  TENSORS,
  CHUNKS,
  STATS,
  DIFF,
  FILES,
  METADATA,
  TREE,
  CHECKPOINTS,
  RELATIVES,
  FINDINGS,
  SUMMARY;

  /**
   * Creates the view that {@code options} select. It opens no file.
   *
   * @throws IllegalArgumentException if an option does not apply to that view
   */
  public static View<?> createView(ReadOptions options) {
    ViewType type = of(options);
    type.validateOptions(options);
    return switch (type) {
      case TENSORS -> new DataView(options, false);
      case CHUNKS -> new DataView(options, true);
      case STATS -> new StatsView(options.forAnalysis(AnalysisColumns.needDecodedWeights(options)));
      case DIFF -> new DiffView(options.forAnalysis(true));
      case FILES -> new FilesView(options);
      case METADATA -> new MetadataView(options);
      case TREE -> new TreeView(options);
      case CHECKPOINTS -> new CheckpointsView(options);
      case RELATIVES -> new RelativesView(options.forAnalysis(true));
      case SUMMARY -> new SummaryView(options.forAnalysis(true));
      case FINDINGS -> new FindingsView(options.forAnalysis(true));
    };
  }

  /** Throws if {@code publicKey} is set for a read that would not check the signature. */
  public static ReadOptions rejectUnusedPublicKey(ReadOptions options) {
    if (options.find(Option.PUBLIC_KEY).isPresent()
        && of(options) != FINDINGS
        && of(options) != SUMMARY) {
      throw new IllegalArgumentException(
          "the option publicKey needs an audit, view=findings or view=summary; this read checks no signature");
    }
    return options;
  }

  public static ViewType of(ReadOptions options) {
    return OptionType.ofChoices("", List.of(values()))
        .parse(Option.VIEW.key(), options.get(Option.VIEW));
  }

  private void validateOptions(ReadOptions options) {
    boolean hasBase = options.base() != null;
    boolean isConsecutive = options.get(Option.CONSECUTIVE);
    if (options.hasPairsTable() && (isConsecutive || (this != DIFF && this != SUMMARY))) {
      throw new IllegalArgumentException(
          "the option pairsTable needs view=diff or view=summary, without consecutive");
    } else if (this == DIFF && !hasBase && !isConsecutive) {
      throw new IllegalArgumentException(
          "a diff needs the option base, a path, or the option pairsTable or consecutive");
    } else if (this == FINDINGS && hasBase && !isConsecutive) {
      throw new IllegalArgumentException(
          "findings take the option base only with consecutive; for a pair, use view=summary");
    } else if (options.find(Option.VIEW).isEmpty() && (hasBase || isConsecutive)) {
      throw new IllegalArgumentException("the options base and consecutive need view=diff");
    } else if (options.find(Option.AXIS).isEmpty()) {
      return;
    } else if (this != DIFF && this != STATS) {
      throw new IllegalArgumentException(
          "the option axis needs view=stats or view=diff, not view=" + this);
    } else if (options.get(Option.SHA256)
        || options.find(Option.QUANTILES).isPresent()
        || options.find(Option.QUANTIZATION_ERROR).isPresent()
        || options.get(Option.HISTOGRAM) + options.get(Option.SKETCH) > 0) {
      throw new IllegalArgumentException(
          "the option axis cannot go with sha256, quantiles, histogram, sketch or quantizationError");
    } else if (options.get(Option.AXIS) != 0
        && (options.get(Option.SPECTRUM) || options.get(Option.SINGULAR_VALUES) > 0)) {
      throw new IllegalArgumentException(
          "the option axis cannot go with spectrum or singularValues, unless it is 0");
    }
  }

  @Override
  public String toString() {
    return name().toLowerCase(Locale.ROOT);
  }
}
