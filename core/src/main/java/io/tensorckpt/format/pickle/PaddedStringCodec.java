package io.tensorckpt.format.pickle;

import io.tensorckpt.io.ReadSession;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.ByteSourceInputStream;
import io.tensorckpt.source.stream.BatchInputStream;
import io.tensorckpt.source.stream.Codec;
import io.tensorckpt.source.stream.DecodedSource;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import java.io.IOException;
import java.io.InputStream;
import java.nio.ByteBuffer;
import java.nio.charset.Charset;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;

/** Converts NumPy's fixed-width strings to length-prefixed UTF-8, without the NUL padding. */
record PaddedStringCodec(int itemBytes, boolean unicode, long count) implements Codec {
  private static final int MAX_ITEM_BYTES = 16 << 20;

  ByteSource createSource(ReadSession session, ByteSource items) throws IOException {
    if (itemBytes > MAX_ITEM_BYTES) {
      throw InvalidDataException.limitExceeded(
          "strings of %d bytes are too large: the limit is %d", itemBytes, MAX_ITEM_BYTES);
    }
    long length = Shape.of(count, Integer.BYTES).numel();
    ByteSourceInputStream in = new ByteSourceInputStream(session, items);
    while (in.remaining() > 0) {
      length += readString(in).length;
    }
    return new DecodedSource(items, this, length);
  }

  private byte[] readString(ByteSourceInputStream in) throws IOException {
    byte[] item = in.readBytes(itemBytes);
    if (unicode) {
      item = new String(item, Charset.forName("UTF-32LE")).getBytes(StandardCharsets.UTF_8);
    }
    int length = item.length;
    while (length > 0 && item[length - 1] == 0) {
      length--;
    }
    return Arrays.copyOf(item, length);
  }

  @Override
  public InputStream decode(ByteSourceInputStream items) {
    // UTF-8 is never longer than UTF-32, so any one string fits.
    return new BatchInputStream(Integer.BYTES + itemBytes) {
      private long done;

      @Override
      protected void decodeNextBatch(ByteBuffer destination) throws IOException {
        if (done++ < count) {
          byte[] text = readString(items);
          destination.putInt(text.length).put(text);
        }
      }
    };
  }
}
