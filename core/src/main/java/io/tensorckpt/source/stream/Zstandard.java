package io.tensorckpt.source.stream;

import com.github.luben.zstd.ZstdIOException;
import com.github.luben.zstd.ZstdInputStreamNoFinalizer;
import io.tensorckpt.source.ByteSourceInputStream;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.FilterInputStream;
import java.io.IOException;
import java.io.InputStream;

/** Decodes Zstandard frames with zstd-jni, which every Spark distribution includes. */
public enum Zstandard implements Codec {
  FRAMES;

  @Override
  @SuppressWarnings("InputStreamSlowMultibyteRead")
  public InputStream decode(ByteSourceInputStream stored) throws IOException {
    return new FilterInputStream(new ZstdInputStreamNoFinalizer(stored)) {
      @Override
      public int read() throws IOException {
        byte[] one = new byte[1];
        return read(one, 0, 1) < 0 ? -1 : one[0] & 0xFF;
      }

      @Override
      public int read(byte[] destination, int cursor, int count) throws IOException {
        try {
          return in.read(destination, cursor, count);
        } catch (ZstdIOException e) {
          throw new InvalidDataException(
              "the file is truncated or damaged: zstd reported '%s'",
              String.valueOf(e.getMessage()));
        }
      }
    };
  }
}
