package io.tensorckpt.transform.quant;

import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.IOException;

/**
 * The storage layout of one family of quantized weights. An implementation validates its settings
 * when it is created, and is then shared by threads.
 */
interface QuantizationScheme {
  /**
   * Describes the float32 values of a weight. Reads no tensor data other than small metadata.
   *
   * @param weight the codes to decode
   * @param companions the weight's scales and other parameters. The scheme must take each one that
   *     it interprets: the caller leaves the weight undecoded if any remain
   * @return a float32 descriptor in the original weight's shape; the caller sets its name
   * @throws InvalidDataException if the layout is unsupported, ambiguous or contradicts the config
   * @throws IOException if a metadata tensor cannot be read
   */
  TensorDescriptor decode(QuantizedWeight weight, QuantizationParameters companions)
      throws IOException;
}
