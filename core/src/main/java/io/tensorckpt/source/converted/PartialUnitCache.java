package io.tensorckpt.source.converted;

import io.tensorckpt.io.ReadSession;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;

/** Caches a partly read unit, so that a compressed source never has to seek backward. */
final class PartialUnitCache implements ReadSession.CachedState {
  private final RecodedSource owner;
  private final ByteBuffer bytes;
  private long index = -1;

  PartialUnitCache(RecodedSource owner) {
    this.owner = owner;
    this.bytes = ByteBuffer.allocate(owner.unitBytes());
  }

  ByteBuffer read(ReadSession session, long unitIndex) throws IOException {
    if (index != unitIndex) {
      index = -1;
      owner.readUnits(session, unitIndex, bytes.slice().order(ByteOrder.LITTLE_ENDIAN));
      index = unitIndex;
    }
    return bytes;
  }
}
