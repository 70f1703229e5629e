package io.tensorckpt.view;

import io.tensorckpt.diff.ConfigComparison;
import io.tensorckpt.scan.CheckpointPair;
import io.tensorckpt.scan.TensorDiff;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** The last columns of a diff against a base, which describe a whole pair of checkpoints. */
final class PairColumns {
  private static final String CONFIG_DIFFERENCES = "config_differences";
  private static final String SEPARATOR = "; ";

  private PairColumns() {}

  static void addLastColumns(Columns<TensorDiff> columns) {
    columns.addMetadata(
        CONFIG_DIFFERENCES, ColumnType.TEXT, diff -> formatDifferences(diff.pair().configs()));
  }

  /** Returns "" if the configs agree, and null if that could not be checked. */
  private static @Nullable String formatDifferences(ConfigComparison configs) {
    return configs.differences().isEmpty() && !configs.unchecked().isEmpty()
        ? null
        : String.join(SEPARATOR, configs.differences());
  }

  private static ConfigComparison parseDifferences(@Nullable String differences) {
    if (differences == null) {
      return ConfigComparison.UNCHECKED;
    }
    return differences.isEmpty()
        ? ConfigComparison.EQUAL
        : new ConfigComparison(List.of(differences.split(SEPARATOR, -1)), List.of());
  }

  static CheckpointPair parsePair(ViewRow row, CheckpointPair.@Nullable Caveat caveat) {
    return new CheckpointPair(
        row.findString(Columns.CHECKPOINT),
        row.findString(Columns.BASE_CHECKPOINT),
        StepColumns.parseStep(row),
        caveat,
        parseDifferences(row.findString(CONFIG_DIFFERENCES)));
  }
}
