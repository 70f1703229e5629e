package io.tensorckpt.simd;

import java.lang.invoke.MethodHandle;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.MethodType;
import java.util.function.Consumer;

/**
 * Calls a vector loop such that the JIT compiles it separately. If inlined with other loops it can
 * exhaust the caller's node budget, and then every vector is boxed, at ten times the cost.
 */
public final class NonInlinedCall<S> {
  /** The JIT does not treat an instance field as a constant, so it cannot inline this handle. */
  private final MethodHandle loop;

  public NonInlinedCall(Consumer<S> loop) {
    try {
      MethodType type = MethodType.methodType(void.class, Object.class);
      this.loop =
          MethodHandles.publicLookup().findVirtual(Consumer.class, "accept", type).bindTo(loop);
    } catch (ReflectiveOperationException e) {
      throw new LinkageError(e.getMessage(), e);
    }
  }

  public void run(S state) {
    try {
      loop.invokeExact((Object) state);
    } catch (Throwable e) {
      throw toUnchecked(e);
    }
  }

  /** Rethrows {@code thrown} if it is an Error, and otherwise returns it. It must be unchecked. */
  public static RuntimeException toUnchecked(Throwable thrown) {
    if (thrown instanceof Error error) {
      throw error;
    }
    return (RuntimeException) thrown;
  }
}
