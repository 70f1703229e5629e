package io.tensorckpt.format.hdf5;

import io.tensorckpt.format.Limits;
import io.tensorckpt.source.ByteSourceInputStream;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/**
 * Parses the subset of HDF5 that h5py writes by default: old-style groups and contiguous datasets.
 * The Java library for HDF5 cannot list a group that holds Keras's bfloat16.
 */
final class Hdf5Parser {
  static final String MAGIC = "\u0089HDF\r\n\u001a\n";
  static final int DATASPACE = 0x01;
  static final int LINK_INFO = 0x02;
  static final int DATATYPE = 0x03;
  static final int LAYOUT = 0x08;
  static final int SYMBOL_TABLE = 0x11;

  private static final int NIL = 0x00;
  private static final int ATTRIBUTE = 0x0C;
  private static final int CONTINUATION = 0x10;
  private static final int SHARED = 2;
  private static final int SYMBOL_BYTES = 40;
  private static final int MAX_NAME_BYTES = 1 << 16;

  private final ByteSourceInputStream in;
  private final Limits limits;
  private final Hdf5AttributeValidator attributes;

  /**
   * The addresses of the header blocks and tree nodes read so far. A valid file references each
   * once.
   */
  private final Set<Long> visited = new HashSet<>();

  final long rootAddress;

  Hdf5Parser(ByteSourceInputStream in, Limits limits) throws IOException {
    this.in = in;
    this.limits = limits;
    long length = in.remaining();
    this.attributes = new Hdf5AttributeValidator(in, length);
    in.seek(MAGIC.length());
    int version = in.readUnsignedByte();
    in.seek(13);
    if (version > 1 || in.readUnsignedByte() != Long.BYTES || in.readUnsignedByte() != Long.BYTES) {
      throw InvalidDataException.unsupported(
          "HDF5 superblock version %d or its offset size is unsupported: expected version 0 or 1 with 8-byte offsets, as h5py writes by default",
          version);
    }
    in.seek(40 + 4L * version);
    long end = in.readLong();
    if (end > length) {
      throw new InvalidDataException(
          "the file is truncated: it has %d bytes, and its header describes %d", length, end);
    }
    in.skip(2 * Long.BYTES);
    rootAddress = in.readLong();
  }

  /**
   * Returns an object's header messages by type, or null if it was already read under another name.
   */
  @Nullable Map<Integer, ByteBuffer> readMessages(long address) throws IOException {
    if (!visited.add(address)) {
      return null;
    }
    in.seek(address);
    if (in.readUnsignedByte() != 1) {
      throw new InvalidDataException(
          "the file is damaged: expected an object header at offset %d", address);
    }
    in.seek(address + 2);
    int remainingMessageCount = in.readUnsignedShort();
    in.seek(address + 8);
    Deque<long[]> blocks =
        new ArrayDeque<>(List.of(new long[] {address + 16, Integer.toUnsignedLong(in.readInt())}));
    Map<Integer, ByteBuffer> messages = new HashMap<>();
    List<ByteBuffer> attributeMessages = new ArrayList<>();
    while (!blocks.isEmpty()) {
      long[] block = blocks.remove();
      seekUnvisited(block[0]);
      while (in.position() + 8 <= block[0] + block[1]) {
        int type = in.readUnsignedShort();
        int size = in.readUnsignedShort();
        // Zero bytes parse as empty NIL messages, more of them than the header declares.
        if (--remainingMessageCount < 0 && type == NIL && size == 0) {
          throw new InvalidDataException(
              "the file is damaged: the object header at offset %d ends in zero bytes", address);
        }
        boolean isShared = (in.readInt() & SHARED) != 0;
        ByteBuffer body = ByteBuffer.wrap(in.readBytes(size)).order(ByteOrder.LITTLE_ENDIAN);
        if (type == CONTINUATION) {
          blocks.add(new long[] {body.getLong(), body.getLong()});
        } else if (isShared) {
          throw InvalidDataException.unsupported("HDF5's shared messages are unsupported");
        } else if (type == ATTRIBUTE) {
          attributeMessages.add(body);
        } else {
          messages.put(type, body);
        }
      }
    }
    for (ByteBuffer message : attributeMessages) {
      attributes.validate(message);
    }
    return messages;
  }

  /** Returns the address of each member of a group, by name. */
  Map<String, Long> readGroupMembers(ByteBuffer symbolTable) throws IOException {
    long tree = symbolTable.getLong();
    seekUnvisited(symbolTable.getLong());
    requireSignature("HEAP");
    in.skip(4 + 2 * Long.BYTES);
    long heapAddress = in.readLong();
    List<long[]> symbols = new ArrayList<>();
    collectSymbols(tree, 1, symbols);
    Map<String, Long> members = new LinkedHashMap<>();
    for (long[] symbol : symbols) {
      in.seek(heapAddress + symbol[0]);
      ByteArrayOutputStream name = new ByteArrayOutputStream();
      for (int next = in.readUnsignedByte();
          next != 0 && name.size() < MAX_NAME_BYTES;
          next = in.readUnsignedByte()) {
        name.write(next);
      }
      if (name.size() == 0
          || members.put(name.toString(StandardCharsets.UTF_8), symbol[1]) != null) {
        throw new InvalidDataException(
            "the file is damaged: the member name at offset %d is empty or a duplicate",
            heapAddress + symbol[0]);
      }
    }
    return members;
  }

  private void collectSymbols(long node, int depth, List<long[]> symbols) throws IOException {
    limits.checkDepth(depth);
    seekUnvisited(node);
    requireSignature("TREE");
    in.skip(1);
    boolean isLeaf = in.readUnsignedByte() == 0;
    long[] children = new long[in.readUnsignedShort()];
    // The address of the left sibling, or -1.
    requireNonZero(in.readLong(), node);
    in.skip(Long.BYTES);
    for (int i = 0; i < children.length; i++) {
      in.skip(Long.BYTES);
      children[i] = in.readLong();
    }
    for (long child : children) {
      if (!isLeaf) {
        collectSymbols(child, depth + 1, symbols);
        continue;
      }
      seekUnvisited(child);
      requireSignature("SNOD");
      in.skip(2);
      int symbolCount = in.readUnsignedShort();
      requireNonZero(symbolCount, child);
      for (int i = 0; i < symbolCount; i++) {
        long[] symbol = {in.readLong(), in.readLong()};
        // A soft link has no object of its own.
        if (symbol[1] != -1) {
          symbols.add(symbol);
        }
        in.skip(SYMBOL_BYTES - 2 * Long.BYTES);
        limits.checkTensorCount(symbols.size());
      }
    }
  }

  private static void requireNonZero(long field, long nodeAddress) {
    if (field == 0) {
      throw new InvalidDataException(
          "the file is damaged: the node at offset %d ends in zero bytes", nodeAddress);
    }
  }

  private void seekUnvisited(long address) throws IOException {
    if (!visited.add(address)) {
      throw new InvalidDataException("the file is damaged: offset %d is referenced twice", address);
    }
    in.seek(address);
  }

  private void requireSignature(String signature) throws IOException {
    if (!new String(in.readBytes(signature.length()), StandardCharsets.ISO_8859_1)
        .equals(signature)) {
      throw new InvalidDataException(
          "the file is damaged: expected the signature %s before offset %d",
          signature, in.position());
    }
  }
}
