package io.tensorckpt.source.converted;

import io.tensorckpt.io.ReadSession;
import io.tensorckpt.source.ByteSource;
import java.io.IOException;
import java.io.Serializable;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;

/** Applies an in-place function to each fixed-size unit of a source as it is read. */
public record MappedSource(ByteSource source, UnitMapper mapper) implements RecodedSource {
  public interface UnitMapper extends Serializable {
    int unitBytes();

    /** Transforms {@code units} in place: a little-endian buffer of whole units from index 0. */
    void apply(ByteBuffer units);
  }

  @Override
  public int unitBytes() {
    return mapper.unitBytes();
  }

  @Override
  public void readUnits(ReadSession session, long first, ByteBuffer units) throws IOException {
    source.read(session, first * unitBytes(), units);
    mapper.apply(units.clear().order(ByteOrder.LITTLE_ENDIAN));
  }

  @Override
  public ByteSource toUnordered() {
    return new MappedSource(source.toUnordered(), mapper);
  }
}
