/**
 * The inner loops, in scalar form and on the Vector API. {@link io.tensorckpt.simd.SimdProvider}
 * selects between them.
 */
package io.tensorckpt.simd;
