/** Decodes and encodes the bytes of each dtype. */
package io.tensorckpt.codec;
