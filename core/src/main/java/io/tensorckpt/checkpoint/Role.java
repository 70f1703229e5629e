package io.tensorckpt.checkpoint;

import java.util.Locale;

/** What a checkpoint holds, as determined from its structure. */
public enum Role {
  /** Weights, possibly beside training state. Also an unreadable file of unknown purpose. */
  MODEL,
  /** Parameters that modify another model's weights. */
  ADAPTER,
  /** An optimizer's state, and no weights. */
  OPTIMIZER,
  /** No floating-point weights: scheduler or RNG state, settings, or integer data. */
  OTHER;

  @Override
  public String toString() {
    return name().toLowerCase(Locale.ROOT);
  }
}
