package io.tensorckpt.source.stream;

import io.tensorckpt.source.ByteSourceInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.Serializable;

/**
 * A sequential decoder, such as a decompressor or a parser of varints or text. Implementations are
 * immutable and serializable, and keep all decoding state in the returned stream.
 */
public interface Codec extends Serializable {
  /**
   * Opens a decoding stream. It may be called repeatedly and concurrently for the same data.
   *
   * @param stored the encoded bytes, positioned at their start; it needs no closing
   * @return the decoded bytes; the caller closes the stream, which must then free any native memory
   * @throws IOException if I/O fails or the header is invalid; the returned stream reports later
   *     invalid data as an {@code IOException} or {@link io.tensorckpt.tensor.InvalidDataException}
   */
  InputStream decode(ByteSourceInputStream stored) throws IOException;
}
