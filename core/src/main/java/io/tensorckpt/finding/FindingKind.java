package io.tensorckpt.finding;

import java.util.Locale;

/**
 * The kinds of finding, each with its severity and remediation. The names are stored in stream
 * offsets.
 */
public enum FindingKind {
  UNREADABLE(Severity.ERROR, "Repair or re-download the file before loading it."),
  DIGEST_MISMATCH(
      Severity.ERROR,
      "Download or copy the file again; if it was changed on purpose, update the manifest."),
  INVALID_SIGNATURE(
      Severity.ERROR, "Do not trust the model until it comes with a valid signature."),
  UNSAFE_PICKLE(
      Severity.ERROR,
      "Do not load it in Python; tensorckpt convert extracts its tensors without running it."),
  MISSING_WEIGHTS(Severity.ERROR, "Save or download the checkpoint again."),
  NONFINITE(Severity.ERROR, "Go back to the last checkpoint without them."),
  INCOMPLETE_STEP(Severity.ERROR, "Resume from an earlier step."),
  ZERO_MATRIX(Severity.ERROR, "Load this weight again from an intact checkpoint."),
  ZERO_RUN(Severity.ERROR, "Download or copy the file again."),
  SHAPE_MISMATCH(Severity.ERROR, "Save the checkpoint again, with all of its shards gathered."),
  QUANTIZATION_MISMATCH(
      Severity.ERROR,
      "Use the config that was saved with these weights, or remove its quantization settings."),
  STALE_INDEX(Severity.ERROR, "Delete or regenerate the index."),
  DAMAGED_SIDECAR(Severity.ERROR, "Restore the file, or resume from an earlier step."),
  DELETED_CHECKPOINT(Severity.ERROR, "Poll more often, or keep more steps."),
  DIVERGED_LOSS(
      Severity.ERROR,
      "Look at the learning rate and the data there, and resume from an earlier step."),
  ZEROED(Severity.ERROR, "Resume from the step before."),
  REINITIALIZED(Severity.ERROR, "Check how the run was resumed, and resume from the step before."),
  TENSORS_REMOVED(Severity.ERROR, "Check that the step was saved in full."),
  NEVER_UPDATED(
      Severity.ERROR, "Check the learning rate, and that the optimizer holds these parameters."),
  JUMP(
      Severity.ERROR,
      "Look at the learning rate and the data there, and resume from the step before."),
  CONFIG_CHANGED(
      Severity.ERROR,
      "Check how the run was resumed. If the change is intended, list the key in ignoreConfigKeys."),
  UNINITIALIZED(
      Severity.WARNING, "Check that it was loaded or initialized before the model was saved."),
  EDITED_FILE(Severity.WARNING, "Unless it was edited on purpose, download it again."),
  UNVERIFIED_FILE(Severity.WARNING, "Check that the manifest and the download are complete."),
  CONFIG_MISMATCH(Severity.WARNING, "Use the config that was saved with these weights."),
  MISSING_TENSOR(Severity.WARNING, "Check that the checkpoint was saved and converted in full."),
  DUPLICATE_EXPERTS(
      Severity.WARNING, "Unless the model was just upcycled, check how its experts were gathered."),
  LOSS_SPIKE(Severity.WARNING, "Look at the data and the learning rate there."),
  GRADIENT_SPIKE(Severity.WARNING, "Look at the data there, and at gradient clipping."),
  FROZEN(
      Severity.WARNING,
      "Unless it was frozen on purpose, check requires_grad and the optimizer's groups."),
  LOST_UPDATES(Severity.WARNING, "Keep float32 master weights, or use stochastic rounding."),

  STALLED(Severity.WARNING, "Check that the optimizer steps, and that its steps survive rounding."),
  TENSORS_CHANGED(Severity.WARNING, "Check that both steps are of one run."),
  SURGE(Severity.NOTE, "Unless the schedule restarts there, look at the loss."),
  OVERFLOWS_FLOAT16(Severity.NOTE, "Cast to bfloat16, or exclude it with castExclude."),
  DEAD_ROWS(
      Severity.NOTE,
      "In an embedding these are padding or untrained tokens: initialize any that you will use."),
  DEAD_COLUMNS(Severity.NOTE, "Expect that only after pruning or padding."),
  UNTRAINED_TOKENS(
      Severity.NOTE, "Keep them out of prompts, or initialize and train any that you will use."),
  OUTLIER_CHANNEL(
      Severity.NOTE,
      "Quantize it in small groups or not at all; the option axis shows each channel."),
  ALL_ZERO(Severity.NOTE, "Expect that only of what starts at zero and was not trained."),
  CONSTANT(Severity.NOTE, "Expect that only of what was not trained."),
  PICKLED_CLASS(Severity.NOTE, "Load it in Python only if you trust that code."),
  UNCHECKED_COPY(Severity.NOTE, "Name the file to audit or compare it."),
  /** Makes the verdict {@code incomplete}. */
  NOT_AUDITED(Severity.NOTE, "Audit it in a form that can be read.");

  private final Severity severity;
  private final String remediation;

  FindingKind(Severity severity, String remediation) {
    this.severity = severity;
    this.remediation = remediation;
  }

  public static FindingKind of(String text) {
    return valueOf(text.toUpperCase(Locale.ROOT));
  }

  public Severity getSeverity() {
    return severity;
  }

  public String getRemediation() {
    return remediation;
  }

  @Override
  public String toString() {
    return name().toLowerCase(Locale.ROOT);
  }
}
