package io.tensorckpt.kernel;

import io.tensorckpt.tensor.*;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Operand;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.tensor.Tensor;
import io.tensorckpt.tensor.TensorType;
import java.lang.ref.SoftReference;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Function;
import java.util.function.Supplier;

/**
 * An operand that many calls share, such as a weight. Its bytes, and the packed forms that kernels
 * derive from them, are computed on first use and cached for the whole JVM.
 */
public final class ConstantOperand implements Operand {
  /** Provides the operand's content. */
  public interface Source {
    /** Opens the operand, returns the result of {@code action}, and closes the operand. */
    Tensor read(Function<Operand, Tensor> action);
  }

  private final Object key;
  private final TensorType type;
  private final Source source;

  /** Whether {@link #source} can read a range without producing the whole operand. */
  private final boolean supportsPartialReads;

  /** Outlives eviction from the shared cache, so that a task does not reload for every row. */
  private final Map<Class<?>, SoftReference<Object>> forms = new ConcurrentHashMap<>();

  /**
   * @param key identifies the content: operands with equal keys and types must have equal bytes
   */
  public ConstantOperand(Object key, TensorType type, Source source) {
    this(key, type, source, true);
  }

  /** Returns an operand whose content is the result of {@code computation}. */
  public static ConstantOperand ofComputed(
      Object key, TensorType type, Supplier<Tensor> computation) {
    return new ConstantOperand(key, type, action -> action.apply(computation.get()), false);
  }

  private ConstantOperand(
      Object key, TensorType type, Source source, boolean supportsPartialReads) {
    this.supportsPartialReads = supportsPartialReads;
    this.key = List.of(key, type);
    this.type = type;
    this.source = source;
  }

  public Object getKey() {
    return key;
  }

  @Override
  public DType dtype() {
    return type.dtype();
  }

  @Override
  public Shape shape() {
    return type.shape();
  }

  @Override
  public Window openWindow() {
    return load().openWindow();
  }

  @Override
  public Tensor load() {
    long byteCount = dtype() == DType.STRING ? 0 : ResultBuffer.checkSize(dtype(), shape());
    return getForm(Tensor.class, byteCount, () -> source.read(Operand::load));
  }

  /**
   * Returns the result of {@code action}, which reads too little to justify loading the operand.
   */
  Tensor readPart(Function<Operand, Tensor> action) {
    if (!supportsPartialReads) {
      return action.apply(load());
    }
    return ConstantCache.SHARED.find(List.of(key, Tensor.class)) instanceof Tensor loaded
        ? action.apply(loaded)
        : source.read(action);
  }

  /** Returns whether a derived form of {@code byteCount} bytes fits the cache and one array. */
  public static boolean canCache(long byteCount) {
    return byteCount <= Math.min(ConstantCache.SHARED.getMaxBytes(), Tensor.MAX_BYTES);
  }

  /** Returns the cached form of class {@code formClass}, which takes {@code byteCount} bytes. */
  <T> T getForm(Class<T> formClass, long byteCount, Supplier<T> computation) {
    SoftReference<Object> reference = forms.get(formClass);
    Object form = reference == null ? null : reference.get();
    if (form == null) {
      form = ConstantCache.SHARED.getOrCompute(List.of(key, formClass), byteCount, computation);
      forms.put(formClass, new SoftReference<>(form));
    }
    return formClass.cast(form);
  }
}
