package io.tensorckpt.view;

import io.tensorckpt.checkpoint.TrainerLog;
import io.tensorckpt.finding.Finding;
import io.tensorckpt.finding.FindingKind;
import io.tensorckpt.scan.StepInfo;
import io.tensorckpt.scan.TensorDiff;
import java.util.List;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/** The columns that a diff has only for a run. */
final class StepColumns {
  private static final String BASE_STEP = "base_step";
  private static final String STEP_DIRECTORY = "step_folder";
  private static final String MISSING_FILES = "lacks";
  private static final String LOSS = "loss";
  private static final String GRADIENT_NORM = "grad_norm";

  private StepColumns() {}

  private static @Nullable StepInfo getStep(TensorDiff diff) {
    return diff.pair().step();
  }

  static void addStepNumber(Columns<TensorDiff> columns) {
    columns.addMetadata(Columns.STEP, ColumnType.LONG, StepColumns::getStep, StepInfo::number);
  }

  static void addStepDetails(Columns<TensorDiff> columns) {
    columns.addMetadata(BASE_STEP, ColumnType.LONG, StepColumns::getStep, StepInfo::baseNumber);
    columns.addMetadata(STEP_DIRECTORY, ColumnType.TEXT, StepColumns::getStep, StepInfo::path);
    columns.addMetadata(
        MISSING_FILES, ColumnType.TEXT, StepColumns::getStep, StepInfo::missingFiles);
    columns.addMetadata(LOSS, ColumnType.DOUBLE, StepColumns::getStep, step -> step.log().loss());
    columns.addMetadata(
        GRADIENT_NORM, ColumnType.DOUBLE, StepColumns::getStep, step -> step.log().gradientNorm());
  }

  /** Adds the columns that follow all others. */
  static void addLastColumns(Columns<TensorDiff> columns) {
    columns.addMetadata("run", ColumnType.TEXT, StepColumns::getStep, StepInfo::run);
  }

  static boolean needsTrainerLogs(Set<String> requiredColumns) {
    return requiredColumns.contains(LOSS) || requiredColumns.contains(GRADIENT_NORM);
  }

  /** Returns null if {@code row} has no step. */
  static @Nullable StepInfo parseStep(ViewRow row) {
    return !row.has(Columns.STEP)
        ? null
        : new StepInfo(
            row.getString("run"),
            row.getLong(Columns.STEP),
            row.findLong(BASE_STEP),
            row.getString(STEP_DIRECTORY),
            row.findString(MISSING_FILES),
            new TrainerLog(row.findDouble(LOSS), row.findDouble(GRADIENT_NORM)),
            checkLoss(row));
  }

  /** A row shows only the last loss, so the checks of the whole log do not apply to it. */
  private static List<Finding> checkLoss(ViewRow row) {
    Double loss = row.findDouble(LOSS);
    return loss == null || Double.isFinite(loss)
        ? List.of()
        : List.of(
            new Finding(
                row.getString(STEP_DIRECTORY),
                null,
                row.getLong(Columns.STEP),
                FindingKind.DIVERGED_LOSS,
                "the last logged loss is " + loss));
  }
}
