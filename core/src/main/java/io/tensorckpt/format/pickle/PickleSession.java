package io.tensorckpt.format.pickle;

import io.tensorckpt.format.HeaderContext;
import io.tensorckpt.format.Limits;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.ByteSourceInputStream;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.IOException;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Consumer;
import java.util.regex.Pattern;

/** The state shared by the pickles of one file: referenced globals, parsed bytes and heap usage. */
public final class PickleSession implements AutoCloseable {
  /** One pickle byte can allocate fifty bytes, so all concurrent readers share half of the heap. */
  private static final long HEAP_BUDGET_BYTES = Runtime.getRuntime().maxMemory() / 2;

  private static final AtomicLong TOTAL_RESERVED_BYTES = new AtomicLong();
  private static final int RESERVATION_STEP_BYTES = 1 << 20;
  private static final Set<String> EXTENSIONS = Set.of("pkl", "pickle");

  /** PROTO, MARK, or an opcode of protocol 0 or 1 that needs nothing on the stack. */
  private static final Pattern FIRST_OPCODE = Pattern.compile("[\\x80()\\]}cFGIJKLMNSTUVX]");

  private static final Pattern SIGNATURE =
      Pattern.compile(
          "\\x80[\\x02\\x03][\\x28-\\x8b]|\\x80[\\x04\\x05][\\x28-\\x97]|\\(*(\\([dl]|c[\\w.]+\\n[\\w.]+\\n)p[01]\\n"
              + "|\\(*([}\\]]|c[\\w.]+\\n[\\w.]+\\n)q[\\x00\\x01]|L119547037146038801333356L\\n"
              + "|c[\\w.]+\\n[\\w.]+\\n\\((S['\"]|V)");

  /** Resolves a persistent id to its value. */
  public interface PersistentIdLoader {
    PersistentIdLoader NONE =
        id -> {
          throw new InvalidDataException(
              "the pickle refers to storage outside itself (a persistent id); load the archive"
                  + " that it was taken from");
        };

    Object load(Object id) throws IOException;
  }

  final ReadSession session;
  final Limits limits;
  final Map<Global, Global> globals = new LinkedHashMap<>();

  /** The calls of {@code torch.storage._load_from_bytes} whose pickles have not been parsed. */
  private final Set<PickleNode> unparsedStorageCalls = new LinkedHashSet<>();

  /** The globals that are safe or unsafe depending on their arguments. */
  private final Set<Global> inspectedCallees = new HashSet<>();

  private final Consumer<String> globalConsumer;

  /** The number of bytes parsed, excluding skipped data. */
  long parsedBytes;

  private long allocatedBytes;
  private long reservedBytes;

  public PickleSession(ReadSession session, Limits limits) {
    this(session, limits, name -> {});
  }

  /** Adds each global to the header's output when it is parsed, so a later failure hides none. */
  public PickleSession(HeaderContext context) {
    this(context.session(), context.limits(), context.output()::addPickleGlobal);
  }

  /**
   * Passes each global other than a data constructor to {@code globalConsumer}, when it is parsed.
   */
  public PickleSession(ReadSession session, Limits limits, Consumer<String> globalConsumer) {
    this.session = session;
    this.limits = limits;
    this.globalConsumer = globalConsumer;
  }

  Global internGlobal(Global global) {
    Global known = globals.putIfAbsent(global, global);
    if (known != null) {
      return known;
    }
    String name = global.getNormalizedName();
    if (!GlobalClassifier.isDataConstructor(name)) {
      globalConsumer.accept(name);
    }
    if (GlobalClassifier.dependsOnArguments(name)) {
      inspectedCallees.add(global);
    }
    return global;
  }

  /** A function that is stored or passed may be called with arguments that cannot be inspected. */
  void inspectOperands(List<Object> operands) {
    for (Object operand : operands) {
      if (operand instanceof Global global && inspectedCallees.contains(global)) {
        globalConsumer.accept(global.getNormalizedName() + "(unknown arguments)");
      }
    }
  }

  /** Records what {@code call} imports beyond its callable, and returns it. */
  PickleNode inspectCall(PickleNode call) {
    if (call.callable instanceof Global callee && inspectedCallees.contains(callee)) {
      if (call.getCalleeName().equals(GlobalClassifier.LOAD_FROM_BYTES)) {
        unparsedStorageCalls.add(call);
      } else {
        GlobalClassifier.findUnsafeCall(call).ifPresent(globalConsumer);
      }
    }
    return call;
  }

  /** Python loads the embedded pickles that no tensor refers to as well. */
  public void readRemainingEmbeddedPickles() throws IOException {
    while (!unparsedStorageCalls.isEmpty()) {
      readEmbeddedPickle(unparsedStorageCalls.iterator().next());
    }
  }

  /** Parses the pickle in the argument of {@code torch.storage._load_from_bytes}. */
  Object readEmbeddedPickle(PickleNode call) throws IOException {
    unparsedStorageCalls.remove(call);
    return LegacyStream.read(this, PickleValues.asByteString(call.getArgument(0)).toDecodedBytes());
  }

  /**
   * Returns whether {@code head} starts a pickle. Protocols 0 and 1 have no signature and are
   * matched heuristically.
   */
  public static boolean startsWithPickle(String head) {
    return SIGNATURE.matcher(head).lookingAt();
  }

  /** Like {@link #startsWithPickle(String)}, but a pickle's extension replaces the heuristic. */
  public static boolean startsWithPickle(HeaderContext context) throws IOException {
    String head = context.readHeadText();
    return startsWithPickle(head)
        || (hasPickleExtension(context.file().name()) && FIRST_OPCODE.matcher(head).lookingAt());
  }

  public static boolean hasPickleExtension(String fileName) {
    return EXTENSIONS.contains(PathUtils.getExtension(fileName));
  }

  /** Returns whether {@code text} is only a complete or partial PROTO opcode. */
  static boolean isTruncatedSignature(String text) {
    return text.matches("\\x80[\\x02-\\x05]?");
  }

  public Cursor open(ByteSource bytes) {
    return new Cursor(bytes);
  }

  /** Reads consecutive pickles from one byte source, and the raw data between them. */
  public final class Cursor {
    private final PickleString.Origin origin;
    private final ByteSourceInputStream in;

    private Cursor(ByteSource bytes) {
      this.origin = new PickleString.Origin(session, bytes);
      this.in = new ByteSourceInputStream(session, bytes);
    }

    public ByteSourceInputStream input() {
      return in;
    }

    public Object readPickle() throws IOException {
      return readPickle(PersistentIdLoader.NONE);
    }

    public Object readPickle(PersistentIdLoader persistent) throws IOException {
      return new Unpickler(
              PickleSession.this, new OperandReader(PickleSession.this, origin, in), persistent)
          .run();
    }
  }

  /**
   * Accounts for an upcoming allocation. If the budget is exhausted, only a large consumer fails.
   */
  void reserveHeap(long bytes) {
    allocatedBytes += bytes;
    if (allocatedBytes > reservedBytes + RESERVATION_STEP_BYTES) {
      long totalReservedBytes = TOTAL_RESERVED_BYTES.addAndGet(allocatedBytes - reservedBytes);
      reservedBytes = allocatedBytes;
      if (totalReservedBytes > HEAP_BUDGET_BYTES && allocatedBytes > HEAP_BUDGET_BYTES / 16) {
        throw InvalidDataException.limitExceeded(
            "the pickle is too large: its objects and names exceed the limit of half the heap (%d"
                + " MB); if the file is valid, increase the JVM's or Spark's memory",
            HEAP_BUDGET_BYTES >> 20);
      }
    }
  }

  @Override
  public void close() {
    TOTAL_RESERVED_BYTES.addAndGet(-reservedBytes);
    reservedBytes = 0;
  }
}
