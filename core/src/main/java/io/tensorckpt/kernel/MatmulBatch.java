package io.tensorckpt.kernel;

import io.tensorckpt.tensor.Operand;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.tensor.Tensor;
import java.util.HashMap;
import java.util.Map;

/**
 * Defers products with a {@link ConstantOperand}, so that those with the same constant share one
 * pass over it. Results are bit-identical to those of {@link Kernels#matmul}. Not thread-safe.
 */
public final class MatmulBatch {
  /** With this many vectors, reading the constant is a small part of a product's time. */
  private static final int TARGET_VECTOR_COUNT = 96;

  /** Limits the packed constants that a batch keeps from eviction, unless it has only one. */
  private static final long MAX_CONSTANT_BYTES = 64 << 20;

  private final Map<ConstantProduct.Weight, ConstantProduct> products = new HashMap<>();
  private long constantBytes;
  private boolean isFull;

  /**
   * Returns the product of {@code a} and {@code b}, whose elements are valid after {@link #flush}.
   * The operands must stay readable until then. Incompatible operands throw here.
   */
  public Tensor enqueue(Operand a, Operand b) {
    return Kernels.withErrorContext("matmul", () -> deferOrCompute(a, b), a, b);
  }

  private Tensor deferOrCompute(Operand a, Operand b) {
    ConstantProduct.Weight weight = ConstantProduct.Weight.find(a, b);
    if (weight == null) {
      isFull |= products.isEmpty();
      return Matmul.of(a, b);
    }
    Shape shape = ResultTypes.matmul(a.getType(), b.getType()).shape();
    ConstantProduct product = products.get(weight);
    if (product == null) {
      product = new ConstantProduct(weight);
      products.put(weight, product);
      constantBytes += weight.countPackedBytes();
      isFull |= products.size() > 1 && constantBytes > MAX_CONSTANT_BYTES;
    }
    Tensor result = product.enqueue(weight.isOnLeft() ? b : a, shape);
    isFull |= product.getVectorCount() >= TARGET_VECTOR_COUNT;
    return result;
  }

  /** Returns whether deferring more products would gain little. */
  public boolean isFull() {
    return isFull;
  }

  /** Computes the deferred products, and empties the batch. */
  public void flush() {
    products.values().forEach(ConstantProduct::compute);
    products.clear();
    constantBytes = 0;
    isFull = false;
  }
}
