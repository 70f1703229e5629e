/** Sources whose values are computed from other tensors. */
package io.tensorckpt.transform.compute;
