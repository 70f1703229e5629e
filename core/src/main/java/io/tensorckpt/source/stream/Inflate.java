package io.tensorckpt.source.stream;

import io.tensorckpt.source.ByteSourceInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.util.zip.GZIPInputStream;
import java.util.zip.Inflater;
import java.util.zip.InflaterInputStream;

/** The container formats of DEFLATE. */
public enum Inflate implements Codec {
  /** Without a header, as in a zip entry. */
  RAW,
  GZIP;

  private static final int BUFFER_BYTES = 64 << 10;

  @Override
  public InputStream decode(ByteSourceInputStream stored) throws IOException {
    int buffer = Math.max(1, Math.min(BUFFER_BYTES, stored.available()));
    if (this == GZIP) {
      return new GZIPInputStream(stored, buffer);
    }
    return new InflaterInputStream(stored, new Inflater(true), buffer) {
      @Override
      public void close() {
        inf.end();
      }
    };
  }
}
