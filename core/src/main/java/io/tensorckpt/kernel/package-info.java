/** Arithmetic on tensors in memory, for the SQL functions. */
package io.tensorckpt.kernel;
