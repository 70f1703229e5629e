/** Dtypes, shapes and tensors in memory. */
package io.tensorckpt.tensor;
