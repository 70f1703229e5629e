package io.tensorckpt.kernel;

import io.tensorckpt.simd.Arithmetic;
import java.lang.reflect.Array;
import java.util.HashMap;
import java.util.Map;

/** Thread-local arrays, since allocating these megabytes costs a tenth of a small product. */
final class ScratchArrays {
  private static final int MAX_CACHED_LENGTH = 5 << 18;

  private static final ThreadLocal<Map<String, Object>> ARRAYS =
      ThreadLocal.withInitial(HashMap::new);

  private ScratchArrays() {}

  /** Returns at least {@code length} elements of any content, valid until {@code use} recurs. */
  @SuppressWarnings("unchecked")
  static <A> A get(Arithmetic<A> arithmetic, String use, int length) {
    if (length > MAX_CACHED_LENGTH) {
      return arithmetic.allocate(length);
    }
    return (A)
        ARRAYS
            .get()
            .compute(
                use + arithmetic.dtype,
                (key, cached) ->
                    cached != null && Array.getLength(cached) >= length
                        ? cached
                        : arithmetic.allocate(length));
  }
}
