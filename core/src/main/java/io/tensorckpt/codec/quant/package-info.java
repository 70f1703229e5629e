/** Decodes block-quantized dtypes, and applies scales to codes. */
package io.tensorckpt.codec.quant;
