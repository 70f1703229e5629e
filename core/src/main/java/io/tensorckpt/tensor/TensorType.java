package io.tensorckpt.tensor;

import java.io.Serializable;

/** A tensor's dtype and shape, without its values. */
public record TensorType(DType dtype, Shape shape) implements Serializable {}
