package io.tensorckpt.report;

import io.tensorckpt.checkpoint.NaturalOrder;
import io.tensorckpt.checkpoint.pair.Step;
import io.tensorckpt.scan.StepInfo;
import io.tensorckpt.scan.TensorDiff;
import io.tensorckpt.scan.TensorRecord;
import java.util.Comparator;
import java.util.HashMap;
import java.util.Map;
import java.util.Objects;

/**
 * Assigns records to models, which never share a cell or a line of a chart. A model is a
 * checkpoint, a pair of checkpoints, or one checkpoint of a run through all of its steps.
 */
final class ModelIndex {

  /**
   * @param path in a run, with {@code *} for the numbers that identify a step
   * @param base empty unless the model is a pair
   */
  record Model(String path, String base) {
    static final Comparator<Model> ORDER =
        Comparator.comparing(Model::path, NaturalOrder::compare)
            .thenComparing(Model::base, NaturalOrder::compare);
  }

  private final CheckpointNames checkpoints;
  private final Map<String, Model> modelsByStepCheckpoint = new HashMap<>();
  private final Map<String, String> basesByPath = new HashMap<>();
  private boolean hasSeveralBases;

  ModelIndex(CheckpointNames checkpoints) {
    this.checkpoints = checkpoints;
  }

  Model getModel(TensorRecord record) {
    String path = record.getSubjectCheckpoint();
    Model model = new Model(path, "");
    if (record instanceof TensorDiff diff) {
      StepInfo step = diff.pair().step();
      model =
          step == null
              ? new Model(path, Objects.toString(diff.pair().baseCheckpoint(), ""))
              : modelsByStepCheckpoint.computeIfAbsent(
                  path, key -> new Model(maskStep(key, step), ""));
    }
    String base = model.base;
    hasSeveralBases |= !basesByPath.computeIfAbsent(model.path, key -> base).equals(base);
    return model;
  }

  private static String maskStep(String path, StepInfo step) {
    String prefix = path.startsWith(step.run() + "/") ? step.run() + "/" : "";
    String[] parts = path.substring(prefix.length()).split("/", 2);
    String stepName = Step.maskName(parts[0]);
    return parts.length == 1
        ? prefix + stepName
        : prefix
            + stepName
            + "/"
            + parts[1].replaceAll("(?<!\\d)0*" + step.number() + "(?!\\d)", "*");
  }

  /** Returns the label of {@code model}, which is empty if the report has no other model. */
  String getLabel(Model model) {
    if (hasSeveralBases) {
      return checkpoints.getLabel(model.path)
          + " against "
          + CheckpointNames.toDisplayPath(model.base);
    }
    return basesByPath.size() > 1 ? checkpoints.getLabel(model.path) : "";
  }

  /** Returns a column of bases, which is empty unless a checkpoint is compared with several. */
  TableColumn<TensorDiff> createBaseColumn() {
    return TableColumn.ofText(
        "base",
        diff ->
            hasSeveralBases
                ? CheckpointNames.toDisplayPath(Objects.toString(diff.pair().baseCheckpoint(), ""))
                : "");
  }
}
