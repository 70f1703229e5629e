/** Transforms of tensor descriptors. They are applied during planning, and read no weights. */
package io.tensorckpt.transform;
