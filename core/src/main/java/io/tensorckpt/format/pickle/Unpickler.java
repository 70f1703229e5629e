package io.tensorckpt.format.pickle;

import io.tensorckpt.format.pickle.PickleNode.Kind;
import io.tensorckpt.format.pickle.PickleNode.None;
import io.tensorckpt.source.ByteSourceInputStream;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.IOException;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** The pickle virtual machine for protocols 0 to 5. Calls are recorded and never executed. */
final class Unpickler {
  private static final int VALUE_HEAP_BYTES = 16;
  private static final int NODE_HEAP_BYTES = 64;
  private static final int MAX_PROTOCOL = 5;

  private final PickleSession pickles;
  private final OperandReader operands;
  private final ByteSourceInputStream in;
  private final PickleSession.PersistentIdLoader idLoader;
  private final List<Object> stack = new ArrayList<>();
  private final Deque<Integer> marks = new ArrayDeque<>();
  private final List<@Nullable Object> memo = new ArrayList<>();

  Unpickler(
      PickleSession pickles, OperandReader operands, PickleSession.PersistentIdLoader idLoader) {
    this.pickles = pickles;
    this.operands = operands;
    this.in = operands.in;
    this.idLoader = idLoader;
  }

  Object run() throws IOException {
    long parsedBytes = operands.getParsedBytes();
    for (Opcode opcode = readOpcode(); opcode != Opcode.STOP; opcode = readOpcode()) {
      execute(opcode);
      pickles.parsedBytes += operands.getParsedBytes() - parsedBytes;
      parsedBytes = operands.getParsedBytes();
      pickles.limits.checkHeaderBytes(pickles.parsedBytes);
    }
    return pop();
  }

  private Opcode readOpcode() throws IOException {
    int code = in.readUnsignedByte();
    Opcode opcode = Opcode.of(code);
    if (opcode == null) {
      throw new InvalidDataException(
          "the pickle is damaged: byte 0x%02x at offset %d is not an opcode",
          code, in.position() - 1);
    }
    return opcode;
  }

  private void execute(Opcode opcode) throws IOException {
    switch (opcode) {
      case PROTO -> checkProtocol(in.readUnsignedByte());
      case FRAME -> in.readLong();
      case MARK -> {
        pickles.reserveHeap(VALUE_HEAP_BYTES / 2);
        marks.push(stack.size());
      }
      case POP -> {
        if (!marks.isEmpty() && marks.peek() == stack.size()) {
          marks.pop();
        } else {
          pop();
        }
      }
      case POP_MARK -> popToMark();
      case PUT -> putMemo(PickleValues.asLong(operands.readIntegerLine()));
      case BINPUT -> putMemo(in.readUnsignedByte());
      case LONG_BINPUT -> putMemo(operands.readUnsignedInt());
      case MEMOIZE -> putMemo(memo.size());
      case APPEND -> append(pop(1));
      case APPENDS, ADDITEMS -> append(popToMark());
      case SETITEM -> put(pop(2));
      case SETITEMS -> put(popToMark());
      case BUILD -> {
        Object state = pop();
        PickleNode target = PickleNode.from(peek());
        if (target.getCalleeName().contains("joblib.numpy_pickle")) {
          throw InvalidDataException.unsupported("arrays in a joblib pickle are unsupported");
        }
        target.state = state;
      }
      case READONLY_BUFFER -> {}
      default -> {
        Object value = readValue(opcode);
        pickles.reserveHeap(VALUE_HEAP_BYTES);
        stack.add(value);
      }
    }
  }

  private void append(List<Object> items) {
    PickleNode.from(peek()).append(items);
  }

  private void put(List<Object> keysAndValues) {
    PickleNode.from(peek()).put(keysAndValues);
  }

  private Object readValue(Opcode opcode) throws IOException {
    return switch (opcode) {
      case NONE -> None.NONE;
      case NEWTRUE -> true;
      case NEWFALSE -> false;
      case INT, LONG -> operands.readIntegerLine();
      case BININT -> reserveBoxed((long) in.readInt());
      case BININT1 -> (long) in.readUnsignedByte();
      case BININT2 -> reserveBoxed((long) in.readUnsignedShort());
      case LONG1 -> operands.readInteger(in.readUnsignedByte());
      case LONG4 -> operands.readInteger(operands.readUnsignedInt());
      case FLOAT -> reserveBoxed(operands.readFloatLine());
      case BINFLOAT -> reserveBoxed(Double.longBitsToDouble(Long.reverseBytes(in.readLong())));
      case STRING -> operands.readStringLine(StringEncoding.ESCAPED_STR, 1);
      case SHORT_BINSTRING -> operands.readString(in.readUnsignedByte(), StringEncoding.STR);
      case BINSTRING -> operands.readString(operands.readUnsignedInt(), StringEncoding.STR);
      case UNICODE -> operands.readStringLine(StringEncoding.ESCAPED_UNICODE, 0);
      case SHORT_BINUNICODE -> operands.readString(in.readUnsignedByte(), StringEncoding.UTF8);
      case BINUNICODE -> operands.readString(operands.readUnsignedInt(), StringEncoding.UTF8);
      case BINUNICODE8 -> operands.readString(in.readLong(), StringEncoding.UTF8);
      case SHORT_BINBYTES -> operands.readString(in.readUnsignedByte(), StringEncoding.BYTES);
      case BINBYTES -> operands.readString(operands.readUnsignedInt(), StringEncoding.BYTES);
      case BINBYTES8, BYTEARRAY8 -> operands.readString(in.readLong(), StringEncoding.BYTES);
      case DUP -> peek();
      case GET -> getMemo(PickleValues.asLong(operands.readIntegerLine()));
      case BINGET -> getMemo(in.readUnsignedByte());
      case LONG_BINGET -> getMemo(operands.readUnsignedInt());
      case GLOBAL -> internGlobal(operands.readLine(), operands.readLine());
      case STACK_GLOBAL -> {
        List<Object> names = pop(2);
        yield internGlobal(
            PickleValues.asString(names.get(0)), PickleValues.asString(names.get(1)));
      }
      case EXT1 -> internExtension(in.readUnsignedByte());
      case EXT2 -> internExtension(in.readUnsignedShort());
      case EXT4 -> internExtension(in.readInt());
      case PERSID -> idLoader.load(operands.readStringLine(StringEncoding.STR, 0));
      case BINPERSID -> idLoader.load(pop());
      case NEXT_BUFFER ->
          throw new InvalidDataException(
              "the pickle's out-of-band buffers are missing from the file");
      default -> pickles.inspectCall(readNode(opcode));
    };
  }

  private PickleNode readNode(Opcode opcode) throws IOException {
    pickles.reserveHeap(NODE_HEAP_BYTES);
    return switch (opcode) {
      case EMPTY_TUPLE -> PickleNode.of(Kind.TUPLE);
      case TUPLE1 -> PickleNode.tuple(pop(1));
      case TUPLE2 -> PickleNode.tuple(pop(2));
      case TUPLE3 -> PickleNode.tuple(pop(3));
      case TUPLE, FROZENSET -> PickleNode.tuple(popToMark());
      case EMPTY_LIST, EMPTY_SET -> PickleNode.of(Kind.LIST);
      case EMPTY_DICT -> PickleNode.of(Kind.DICT);
      case LIST -> PickleNode.of(Kind.LIST).append(popToMark());
      case DICT -> PickleNode.of(Kind.DICT).put(popToMark());
      case REDUCE, NEWOBJ, NEWOBJ_EX -> {
        Object keywordArguments = opcode == Opcode.NEWOBJ_EX ? pop() : None.NONE;
        checkStack(2);
        PickleNode arguments = PickleNode.from(pop());
        PickleNode call = new PickleNode(Kind.CALL, pop(), arguments.arguments);
        if (arguments.kind != Kind.TUPLE) {
          // Another call computes the arguments, so they are unknown.
          pickles.inspectOperands(List.of(call.callable));
        }
        call.state = keywordArguments;
        yield call;
      }
      case INST ->
          new PickleNode(
              Kind.CALL, internGlobal(operands.readLine(), operands.readLine()), popToMark());
      case OBJ -> {
        List<Object> parts = popToMark();
        yield new PickleNode(
            Kind.CALL, PickleValues.getItem(parts, 0), parts.subList(1, parts.size()));
      }
      default -> throw new IllegalStateException(opcode + " makes no node");
    };
  }

  private Object reserveBoxed(Number number) {
    pickles.reserveHeap(VALUE_HEAP_BYTES);
    return number;
  }

  private static void checkProtocol(int protocol) {
    if (protocol > MAX_PROTOCOL) {
      throw InvalidDataException.unsupported("pickle protocol %d is unsupported", protocol);
    }
  }

  private Global internGlobal(String module, String name) {
    pickles.reserveHeap(2L * NODE_HEAP_BYTES + module.length() + name.length());
    return pickles.internGlobal(new Global(module, name));
  }

  private Global internExtension(int code) {
    return internGlobal("copyreg", "extension_" + code);
  }

  /** Memo indices start at 0 or 1, and can have gaps in an optimized pickle. */
  private void putMemo(long index) {
    if (index < 0 || index > in.position() + in.remaining() + 0xFF) {
      throw new InvalidDataException("the pickle is damaged: memo entry %d is out of range", index);
    }
    pickles.reserveHeap(Math.max(0, index + 1 - memo.size()) * Long.BYTES);
    while (memo.size() <= index) {
      memo.add(null);
    }
    memo.set((int) index, peek());
  }

  private Object getMemo(long index) {
    Object value = index >= 0 && index < memo.size() ? memo.get((int) index) : null;
    if (value == null) {
      throw new InvalidDataException("the pickle is damaged: memo entry %d was never set", index);
    }
    return value;
  }

  private Object peek() {
    checkStack(1);
    return stack.get(stack.size() - 1);
  }

  private Object pop() {
    checkStack(1);
    return stack.remove(stack.size() - 1);
  }

  private List<Object> pop(int count) {
    checkStack(count);
    List<Object> top = stack.subList(stack.size() - count, stack.size());
    List<Object> items = List.copyOf(top);
    top.clear();
    pickles.inspectOperands(items);
    return items;
  }

  private List<Object> popToMark() {
    if (marks.isEmpty()) {
      throw new InvalidDataException(
          "the pickle is damaged: an opcode requires a mark, but the stack has none");
    }
    return pop(stack.size() - marks.pop());
  }

  private void checkStack(int count) {
    if (stack.size() - count < (marks.isEmpty() ? 0 : marks.peek())) {
      throw new InvalidDataException(
          "the pickle is damaged: an opcode requires %d operands, but the stack has fewer", count);
    }
  }
}
