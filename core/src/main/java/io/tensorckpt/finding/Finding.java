package io.tensorckpt.finding;

import java.io.Serializable;
import org.jspecify.annotations.Nullable;

/**
 * One defect or anomaly.
 *
 * @param name the tensor; null if the finding concerns the whole checkpoint
 * @param step null outside a run
 */
public record Finding(
    String checkpoint, @Nullable String name, @Nullable Long step, FindingKind kind, String detail)
    implements Serializable {
  public Severity severity() {
    return kind.getSeverity();
  }

  /** Returns the detail, followed by what to do about it. */
  public String message() {
    return detail + ". " + kind.getRemediation();
  }

  public String getNameOrEmpty() {
    return name == null ? "" : name;
  }

  public Finding withStep(@Nullable Long newStep) {
    return new Finding(checkpoint, name, newStep, kind, detail);
  }
}
