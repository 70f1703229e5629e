package io.tensorckpt.format.paddle;

import io.tensorckpt.format.HeaderContext;
import io.tensorckpt.format.Json;
import io.tensorckpt.format.protobuf.ProtobufCursor;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.Comparator;
import java.util.List;
import java.util.Set;
import java.util.TreeSet;
import java.util.regex.Pattern;

/** Finds the variables that a program stores. */
final class ProgramParser {
  /** Matches the first block, which has index 0 and parent -1. */
  private static final Pattern PROTOBUF =
      Pattern.compile("\n[\\x80-\\xff]{0,4}[\\x00-\\x7f]\\x08\\x00\\x10\\xff{4}");

  private static final String BASE_CODE =
      "\"base_code\"\\s*:\\s*\\{[^{}]*?\"magic\"\\s*:\\s*\"pir\"";
  private static final Pattern PIR = Pattern.compile(Json.OBJECT_START_REGEX + BASE_CODE);
  private static final Pattern PROGRAM_FIRST =
      Pattern.compile(Json.OBJECT_START_REGEX + "\"program\"\\s*:");
  private static final Pattern BASE_CODE_LAST = Pattern.compile(BASE_CODE);
  private static final Pattern JSON = Pattern.compile(Json.OBJECT_START_REGEX);

  private static final Comparator<String> BYTE_ORDER =
      Comparator.comparing(name -> name.getBytes(StandardCharsets.UTF_8), Arrays::compareUnsigned);

  private static final Set<Integer> NEVER_STORED =
      Set.of(
          PaddleTypes.KIND_FEED,
          PaddleTypes.KIND_FETCH,
          PaddleTypes.KIND_READER,
          PaddleTypes.KIND_RAW);

  private final HeaderContext context;
  private final Set<String> names = new TreeSet<>(BYTE_ORDER);

  private ProgramParser(HeaderContext context) {
    this.context = context;
  }

  /** Returns the variable names in the order of a combined parameter file. */
  static List<String> readVariableNames(HeaderContext context, StoredFile file) {
    try {
      context.limits().checkHeaderBytes(file.length());
      context.session().prefetch(file.toRange());
      ProgramParser program = new ProgramParser(context);
      if (isJson(context.readHeadText(file))) {
        PirProgram.read(context, ByteSource.of(file), program::addVariable);
      } else {
        program.readProgram(ProtobufCursor.of(context.openInput(ByteSource.of(file))));
      }
      return List.copyOf(program.names);
    } catch (IOException | InvalidDataException e) {
      throw FileReadException.of(file.path(), e);
    }
  }

  /**
   * Returns whether {@code file} is a program, possibly truncated.
   *
   * @param isExpectedName whether a parameter file expects its program under this name
   */
  static boolean matchesSignature(HeaderContext context, StoredFile file, boolean isExpectedName)
      throws IOException {
    String head = context.readHeadText(file);
    if (PROTOBUF.matcher(head).lookingAt() || PIR.matcher(head).lookingAt()) {
      return true;
    } else if (PROGRAM_FIRST.matcher(head).lookingAt()) {
      return BASE_CODE_LAST.matcher(context.readTailText(file)).find();
    }
    boolean isImpliedByName = isExpectedName || PaddleFiles.isProgramFileName(file.name());
    return head.length() == file.length()
        && ((HeaderContext.endsInsideSignature(PROTOBUF, head) && isImpliedByName)
            || (HeaderContext.endsInsideSignature(PIR, head)
                && (isImpliedByName || head.contains("\"base_code\""))));
  }

  /** A protobuf program starts with a line feed, and its next byte can be an opening brace. */
  private static boolean isJson(String head) {
    return !PROTOBUF.matcher(head).lookingAt() && JSON.matcher(head).lookingAt();
  }

  private void addVariable(String name) {
    names.add(name);
    context.limits().checkTensorCount(names.size());
  }

  private void readProgram(ProtobufCursor program) throws IOException {
    boolean hasBlock = false;
    while (program.next()) {
      if (program.getFieldNumber() == PaddleTypes.PROGRAM_BLOCKS) {
        hasBlock = true;
        ProtobufCursor block = program.openMessage();
        while (block.next()) {
          if (block.getFieldNumber() == PaddleTypes.BLOCK_VARIABLES) {
            readVariable(block.openMessage());
          }
        }
      } else if (program.getFieldNumber() == PaddleTypes.PROGRAM_VERSION) {
        long version = readVarintField(program.openMessage(), PaddleTypes.VERSION_NUMBER);
        context.output().addEntry("version", "int", Long.toString(version));
      }
    }
    if (!hasBlock) {
      throw new InvalidDataException("the program is empty, truncated or damaged: it has no block");
    }
  }

  private void readVariable(ProtobufCursor variable) throws IOException {
    String name = "";
    int kind = 0;
    boolean persistable = false;
    while (variable.next()) {
      switch (variable.getFieldNumber()) {
        case PaddleTypes.VARIABLE_NAME -> name = variable.readString();
        case PaddleTypes.VARIABLE_TYPE ->
            kind = (int) readVarintField(variable.openMessage(), PaddleTypes.TYPE_KIND);
        case PaddleTypes.VARIABLE_PERSISTABLE -> persistable = variable.getVarint() != 0;
        default -> {}
      }
    }
    if (!persistable || NEVER_STORED.contains(kind)) {
      return;
    }
    if (kind != PaddleTypes.KIND_DENSE) {
      throw InvalidDataException.unsupported(
          "variable '%s' has the unsupported type %s; only dense tensors can be read",
          name, kind == PaddleTypes.KIND_SELECTED_ROWS ? "SelectedRows" : kind);
    }
    addVariable(name);
  }

  private static long readVarintField(ProtobufCursor message, int field) throws IOException {
    long value = 0;
    while (message.next()) {
      value = message.getFieldNumber() == field ? message.getVarint() : value;
    }
    return value;
  }
}
