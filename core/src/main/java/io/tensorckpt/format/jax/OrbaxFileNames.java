package io.tensorckpt.format.jax;

/** The names in an Orbax checkpoint that affect a directory scan. */
public final class OrbaxFileNames {
  private OrbaxFileNames() {}

  /** Returns whether {@code name} belongs to a save that Orbax has not committed. */
  public static boolean isTemporary(String name) {
    return name.contains(".orbax-checkpoint-tmp");
  }
}
