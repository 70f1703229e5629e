/** Sources that put strided, sharded or sparse tensors in row-major order. */
package io.tensorckpt.source.strided;
