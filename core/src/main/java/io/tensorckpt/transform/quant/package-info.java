/** Recognizes quantized weights and describes their real values. */
package io.tensorckpt.transform.quant;
