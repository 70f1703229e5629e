package io.tensorckpt.transform.compute;

import io.tensorckpt.io.RangeSink;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.List;

/**
 * The bytes of {@code source}, with a tag that tells the writer which config change they require.
 * The tag survives later transforms, since those only wrap a tensor's source.
 */
public record TaggedSource(ByteSource source, Tag tag) implements ByteSource {
  /** A property of a tensor that a config file must state. */
  public enum Tag {
    /** An output head that may differ from the input embedding. */
    UNTIED_HEAD,
    /** A LoRA tensor that includes its scale, so that {@code lora_alpha / r} must be 1. */
    UNIT_SCALE_LORA;

    public TensorDescriptor attachTo(TensorDescriptor tensor) {
      return tensor.withData(tensor.dtype(), tensor.shape(), new TaggedSource(tensor.data(), this));
    }

    public boolean isAttachedTo(ByteSource bytes) {
      return (bytes instanceof TaggedSource tagged && tagged.tag == this)
          || bytes.sources().stream().anyMatch(this::isAttachedTo);
    }
  }

  @Override
  public long length() {
    return source.length();
  }

  @Override
  public void read(ReadSession session, long position, ByteBuffer destination) throws IOException {
    source.read(session, position, destination);
  }

  @Override
  public List<ByteSource> sources() {
    return List.of(source);
  }

  @Override
  public void collectFileRanges(long position, long count, RangeSink sink) {
    source.collectFileRanges(position, count, sink);
  }
}
