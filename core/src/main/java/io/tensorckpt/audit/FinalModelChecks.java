package io.tensorckpt.audit;

import io.tensorckpt.finding.Finding;
import io.tensorckpt.finding.FindingKind;
import io.tensorckpt.scan.Explanation;
import io.tensorckpt.scan.TensorDiff;
import io.tensorckpt.scan.TensorMetadata;
import java.io.Serializable;
import java.util.EnumSet;
import java.util.List;
import java.util.Set;
import java.util.TreeMap;
import java.util.function.Consumer;

/**
 * Checks a model outside the steps, such as {@code final/}, against the last step. The number of
 * updates between the two is unknown, so only the rules that need no history apply.
 */
final class FinalModelChecks implements Serializable {
  private static final long serialVersionUID = 1;
  private static final String BASE_DESCRIPTION = "the last step";
  private static final int MAX_REPORTED_COUNT = 10;

  /** Weight decay alone scales a weight that gets no gradient, but by less than this. */
  private static final double MIN_EDIT_RELATIVE_L2 = 0.05;

  private static final Set<Explanation> EDITS =
      EnumSet.complementOf(
          EnumSet.of(Explanation.ROUNDED, Explanation.ZEROED, Explanation.FOLDED_BATCH_NORM));

  private final ResetChecks resets = new ResetChecks();
  private final NormChangeCheck normChanges = new NormChangeCheck();
  private final TreeMap<String, Explanation> editsByName = new TreeMap<>();
  private List<String> configDifferences = List.of();

  void add(TensorDiff diff, TensorDiff.Metrics metrics) {
    configDifferences = diff.pair().configs().differences();
    TensorMetadata tensor = diff.getTensor();
    Explanation explanation = diff.explanation();
    if (resets.add(diff)) {
      return;
    } else if (explanation != null
        && EDITS.contains(explanation)
        && metrics.relativeL2() >= MIN_EDIT_RELATIVE_L2
        && tensor != null
        && ResetChecks.isParameter(tensor)) {
      editsByName.put(diff.getDisplayName(), explanation);
    } else {
      normChanges.add(diff, metrics);
    }
  }

  /** Adds the state of other tensors of the same model. */
  void merge(FinalModelChecks other) {
    resets.merge(other.resets);
    normChanges.merge(other.normChanges);
    editsByName.putAll(other.editsByName);
    if (configDifferences.isEmpty()) {
      configDifferences = other.configDifferences;
    }
  }

  void report(String checkpoint, Consumer<Finding> findings) {
    resets.report(checkpoint, null, BASE_DESCRIPTION, findings);
    normChanges.report(checkpoint, null, BASE_DESCRIPTION, findings);
    editsByName.entrySet().stream()
        .limit(MAX_REPORTED_COUNT)
        .map(edit ->
            new Finding(
                checkpoint,
                edit.getKey(),
                null,
                FindingKind.JUMP,
                edit.getKey()
                    + " was "
                    + edit.getValue()
                    + " after "
                    + BASE_DESCRIPTION
                    + ", which training does not do"))
        .forEach(findings);
    if (!configDifferences.isEmpty()) {
      findings.accept(
          new Finding(
              checkpoint,
              null,
              null,
              FindingKind.CONFIG_CHANGED,
              StepChange.describeConfigChange(BASE_DESCRIPTION, configDifferences)));
    }
  }
}
