package io.tensorckpt.simd;

import java.lang.invoke.MethodHandle;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.MethodType;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import jdk.incubator.vector.IntVector;
import jdk.incubator.vector.VectorSpecies;

/**
 * Loads vectors directly from the read buffer. A copy to an array would cost as much as the
 * arithmetic, and arrays are not aligned. JDK 17 and 18 load from a ByteBuffer and later ones from
 * a MemorySegment, so the methods are looked up by reflection.
 */
final class VectorBuffer {
  private static final MethodHandle VIEW;
  private static final MethodHandle LOAD;

  static {
    try {
      boolean segments = Runtime.version().feature() >= 19;
      Class<?> view =
          segments ? Class.forName("java.lang.foreign.MemorySegment") : ByteBuffer.class;
      MethodHandles.Lookup lookup = MethodHandles.lookup();
      MethodHandle toView =
          segments
              ? lookup.findStatic(
                  view, "ofBuffer", MethodType.methodType(view, java.nio.Buffer.class))
              : MethodHandles.identity(view);
      VIEW = toView.asType(MethodType.methodType(Object.class, ByteBuffer.class));
      MethodHandle load =
          lookup.findStatic(
              IntVector.class,
              segments ? "fromMemorySegment" : "fromByteBuffer",
              MethodType.methodType(
                  IntVector.class,
                  VectorSpecies.class,
                  view,
                  segments ? long.class : int.class,
                  ByteOrder.class));
      LOAD =
          MethodHandles.insertArguments(load, 3, ByteOrder.LITTLE_ENDIAN)
              .bindTo(IntVector.SPECIES_PREFERRED)
              .asType(MethodType.methodType(IntVector.class, Object.class, int.class));
    } catch (ReflectiveOperationException e) {
      throw new LinkageError(e.getMessage(), e);
    }
  }

  private VectorBuffer() {}

  /**
   * Returns the {@code view} for {@link #loadInts}. Create {@code slice} in the loop's own method,
   * so that the JIT keeps it in registers. JDK 17 reloads an existing buffer's fields for every
   * vector.
   */
  static Object createView(ByteBuffer slice) {
    try {
      return VIEW.invokeExact(slice);
    } catch (Throwable e) {
      throw NonInlinedCall.toUnchecked(e);
    }
  }

  static IntVector loadInts(Object view, int byteOffset) {
    try {
      return (IntVector) LOAD.invokeExact(view, byteOffset);
    } catch (Throwable e) {
      throw NonInlinedCall.toUnchecked(e);
    }
  }
}
