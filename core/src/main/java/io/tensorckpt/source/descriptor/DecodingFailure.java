package io.tensorckpt.source.descriptor;

import io.tensorckpt.source.ByteSource;
import java.io.Serializable;

/**
 * Marks a quantized tensor that could not be dequantized.
 *
 * @param stored the quantized values and their parameters, which can still be compared bytewise
 */
public record DecodingFailure(String reason, ByteSource stored) implements Serializable {}
