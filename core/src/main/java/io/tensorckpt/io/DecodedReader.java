package io.tensorckpt.io;

import java.io.IOException;
import java.nio.ByteBuffer;

/** A session's positional access to the decoded bytes of a compressed member. */
interface DecodedReader extends ReadSession.CachedState {
  /** Fills {@code destination} from {@code position} of a stream of {@code length} bytes. */
  void readFully(long position, ByteBuffer destination, long length) throws IOException;
}
