package io.tensorckpt.format;

import java.util.function.Predicate;

/** Resolves collisions between tensor names with a numeric suffix. */
public final class UniqueNames {
  private UniqueNames() {}

  /** Returns the first unused one of {@code name}, {@code name#2}, {@code name#3} and so on. */
  public static String makeUnique(String name, Predicate<String> isUsed) {
    if (!isUsed.test(name)) {
      return name;
    }
    // Used suffixes are consecutive, so an exponential search finds the last one.
    int lastUsed = 1;
    for (int step = 1; step > 0; ) {
      if (isUsed.test(name + "#" + (lastUsed + step))) {
        lastUsed += step;
        step *= 2;
      } else {
        step /= 2;
      }
    }
    return name + "#" + (lastUsed + 1);
  }
}
