package io.tensorckpt.util;

/** A counter of the work that a query or a write does. */
public enum Metric {
  CHECKPOINTS("checkpoints", Unit.COUNT),
  FILES("checkpoint files", Unit.COUNT),
  FILES_LISTED("files listed", Unit.COUNT),
  FILES_PRUNED("files pruned", Unit.COUNT),
  TENSORS_PRUNED("tensors pruned", Unit.COUNT),
  PLANNING_TIME("planning time", Unit.NANOSECONDS),
  BYTES_READ("bytes read", Unit.BYTES),
  READ_REQUESTS("remote read requests", Unit.COUNT),
  CHECKPOINTS_WRITTEN("checkpoints written", Unit.COUNT),
  FILES_WRITTEN("weight files written", Unit.COUNT),
  BYTES_WRITTEN("bytes written by tasks", Unit.BYTES),
  BYTES_COPIED("bytes copied by S3 in parts", Unit.BYTES),
  COPY_REQUESTS("part copy requests", Unit.COUNT),
  COMMIT_TIME("commit time", Unit.NANOSECONDS);

  public enum Unit {
    COUNT,
    BYTES,
    NANOSECONDS
  }

  private final String description;
  private final Unit unit;

  Metric(String description, Unit unit) {
    this.description = description;
    this.unit = unit;
  }

  public String getDescription() {
    return description;
  }

  public Unit getUnit() {
    return unit;
  }

  /** Returns whether only a write increments it. */
  public boolean isWriteOnly() {
    return compareTo(CHECKPOINTS_WRITTEN) >= 0;
  }
}
