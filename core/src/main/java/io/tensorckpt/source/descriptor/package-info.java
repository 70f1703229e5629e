/** Tensor descriptors, and the sources and operands that are built from them. */
package io.tensorckpt.source.descriptor;
