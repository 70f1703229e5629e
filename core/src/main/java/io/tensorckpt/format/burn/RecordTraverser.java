package io.tensorckpt.format.burn;

import io.tensorckpt.format.HeaderContext;
import io.tensorckpt.format.burn.RecordTokenizer.Token;
import io.tensorckpt.format.burn.RecordValue.Binary;
import io.tensorckpt.format.burn.RecordValue.NumberList;
import io.tensorckpt.format.burn.RecordValue.Text;
import io.tensorckpt.format.burn.RecordValue.Variant;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.stream.DecodedSource;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import java.io.IOException;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Deque;
import java.util.EnumSet;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/**
 * Finds a record's tensors in one pass. Tensors and parameters are detected by their exact key
 * sets, because modules can also have fields named {@code value} and {@code param}.
 */
final class RecordTraverser {
  private static final Set<String> KNOWN_KEYS =
      Set.of("bytes", "value", "shape", "dtype", "id", "param");
  private static final long LOW_16_BITS = 0xFFFF;

  /**
   * A path in the tree. Whether its key is part of a tensor name is known only at the end of its
   * map.
   */
  private static final class TreePath {
    final @Nullable TreePath parent;
    final String key;
    final int depth;
    boolean isOmittedFromName;

    TreePath(@Nullable TreePath parent, String key) {
      this.parent = parent;
      this.key = key;
      this.depth = parent == null ? 0 : parent.depth + 1;
    }

    String toName(String ifEmpty) {
      Deque<String> keys = new ArrayDeque<>();
      for (TreePath node = this; node.parent != null; node = node.parent) {
        if (!node.isOmittedFromName) {
          keys.push(node.key);
        }
      }
      return keys.isEmpty() ? ifEmpty : String.join(".", keys);
    }
  }

  /** {@code tag} is null up to Burn 0.13. */
  private record ParsedTensor(
      TreePath path, @Nullable String tag, long[] dims, RecordValue content) {}

  private record Scalar(TreePath path, String type, String text) {}

  private final HeaderContext context;
  private final RecordSyntax syntax;
  private final RecordTokenizer tokens;
  private final Map<String, String> metadata = new HashMap<>();
  private final List<ParsedTensor> tensors = new ArrayList<>();
  private final List<Scalar> scalars = new ArrayList<>();

  RecordTraverser(HeaderContext context, RecordSyntax syntax, RecordTokenizer tokens) {
    this.context = context;
    this.syntax = syntax;
    this.tokens = tokens;
  }

  void traverse() throws IOException {
    tokens.next();
    boolean hasItem = false;
    for (String key = readNextKey(); key != null; key = readNextKey()) {
      hasItem |= key.equals("item");
      Token token = tokens.next();
      if (key.equals("metadata") && token == Token.MAP) {
        readMetadata();
      } else {
        readValue(token, new TreePath(null, key));
      }
    }
    if (!hasItem) {
      throw new InvalidDataException("the record is damaged: the key 'item' is missing");
    }
  }

  /** Adds the collected tensors and scalars. {@code record} holds the bytes that were traversed. */
  void addResults(ByteSource record) {
    scalars.forEach(s -> context.output().addEntry(s.path.toName("item"), s.type, s.text));
    long nameBytes = 0;
    for (ParsedTensor tensor : tensors) {
      String name = tensor.path.toName(PathUtils.getStem(context.file().name()));
      nameBytes += name.length();
      context.limits().checkHeaderBytes(nameBytes);
      String tag = tensor.tag != null ? tensor.tag : inferLegacyTag((NumberList) tensor.content);
      BurnTypes.addTensor(context, name, tag, tensor.dims, getTensorData(tensor, tag, record));
    }
  }

  private ByteSource getTensorData(ParsedTensor tensor, String tag, ByteSource record) {
    if (tensor.content instanceof Binary binary) {
      return record.slice(binary.start(), binary.end() - binary.start());
    }
    NumberList list = (NumberList) tensor.content;
    DType element = tensor.tag != null ? DType.UINT8 : BurnTypes.parseDtype(tag);
    return new DecodedSource(
        record.slice(list.start(), list.end() - list.start()),
        new ListCodec(syntax, element),
        element.byteCount(list.count()));
  }

  private void readMetadata() throws IOException {
    for (String key = readNextKey(); key != null; key = readNextKey()) {
      if (tokens.next() != Token.TEXT) {
        throw new InvalidDataException(
            "the record is damaged: metadata.%.60s is not a string", key);
      }
      if (key.equals("float") || key.equals("int")) {
        metadata.put(key, BurnTypes.toTag(tokens.getText()));
      }
      context.output().addEntry("metadata." + key, "string", tokens.getText());
    }
  }

  private @Nullable String readNextKey() throws IOException {
    Token token = tokens.next();
    if (token != Token.END && token != Token.TEXT && token != Token.INT) {
      throw new InvalidDataException(
          "the record is damaged: expected a string or integer key, found %s", token);
    }
    return token == Token.END ? null : tokens.getText();
  }

  private RecordValue readValue(Token token, TreePath path) throws IOException {
    context.limits().checkDepth(path.depth);
    return switch (token) {
      case MAP -> readMap(path);
      case LIST -> readList(path);
      case BINARY -> new Binary(tokens.getStartOffset(), tokens.getEndOffset());
      case NIL, END -> RecordValue.OTHER;
      case TEXT, BOOL, INT, FLOAT -> {
        if (context.areEntriesRequested()) {
          context.limits().checkTensorCount(scalars.size());
          String type = token == Token.TEXT ? "string" : token.name().toLowerCase(Locale.ROOT);
          scalars.add(new Scalar(path, type, tokens.getText()));
        }
        yield token == Token.TEXT ? new Text(tokens.getText()) : RecordValue.OTHER;
      }
    };
  }

  private RecordValue readList(TreePath path) throws IOException {
    long start = tokens.getStartOffset();
    Set<Token> tokenTypes = EnumSet.noneOf(Token.class);
    long[] leadingIntegers = new long[Shape.MAX_RANK + 1];
    long bitwiseOr = 0;
    long count = 0;
    boolean hasOnlyNumbers = true;
    for (Token token = tokens.next(); token != Token.END; token = tokens.next(), count++) {
      tokenTypes.add(token);
      if (token == Token.INT) {
        bitwiseOr |= tokens.getLong();
        if (count < leadingIntegers.length) {
          leadingIntegers[(int) count] = tokens.getLong();
        }
      } else if (token != Token.FLOAT && token != Token.BOOL && token != Token.NIL) {
        hasOnlyNumbers = false;
        readValue(token, new TreePath(path, Long.toString(count)));
      }
    }
    leadingIntegers = Arrays.copyOf(leadingIntegers, (int) Math.min(count, leadingIntegers.length));
    return hasOnlyNumbers
        ? new NumberList(
            start, tokens.getEndOffset(), count, tokenTypes, leadingIntegers, bitwiseOr)
        : RecordValue.OTHER;
  }

  private RecordValue readMap(TreePath path) throws IOException {
    int firstScalar = scalars.size();
    Map<String, RecordValue> fields = new HashMap<>();
    TreePath last = path;
    TreePath param = null;
    RecordValue value = RecordValue.OTHER;
    long count = 0;
    for (String key = readNextKey(); key != null; key = readNextKey(), count++) {
      last = new TreePath(path, key);
      value = readValue(tokens.next(), last);
      param = key.equals("param") ? last : param;
      if (KNOWN_KEYS.contains(key)) {
        fields.put(key, value);
      }
    }
    if (count == 1) {
      return new Variant(
          BurnTypes.formatVariant(last.key, value instanceof Text t ? t.text() : ""));
    }
    if (count == 2 && param != null && fields.get("id") instanceof Text) {
      param.isOmittedFromName = true;
      scalars.subList(firstScalar, scalars.size()).removeIf(s -> s.path.parent == path);
    } else if (count == fields.size() && tryAddTensor(path, fields)) {
      scalars.subList(firstScalar, scalars.size()).clear();
    }
    return RecordValue.OTHER;
  }

  private boolean tryAddTensor(TreePath path, Map<String, RecordValue> fields) {
    RecordValue content =
        fields.getOrDefault(fields.size() == 3 ? "bytes" : "value", RecordValue.OTHER);
    boolean isCurrentLayout = fields.keySet().equals(Set.of("bytes", "shape", "dtype"));
    boolean hasData = content instanceof Binary || content instanceof NumberList;
    if (!(fields.get("shape") instanceof NumberList shape && shape.areIntegers() && hasData)) {
      boolean isLegacyParameter =
          path.key.equals("param")
              && fields.keySet().equals(Set.of("value", "shape"))
              && fields.values().stream().anyMatch(NumberList.class::isInstance);
      if (isLegacyParameter
          || (isCurrentLayout && (hasData || fields.get("dtype") instanceof Text))) {
        throw new InvalidDataException(
            "tensor '%s': its shape or its data is damaged", path.toName(""));
      }
      return false;
    }
    context.limits().checkTensorCount(tensors.size() + 1L);
    if (isCurrentLayout) {
      RecordValue dtype = fields.get("dtype");
      String tag = dtype instanceof Text t ? t.text() : dtype instanceof Variant v ? v.tag() : "";
      return tensors.add(new ParsedTensor(path, tag, shape.leadingIntegers(), content));
    }
    return fields.size() == 2
        && shape.count() > 0
        && content instanceof NumberList values
        && tensors.add(new ParsedTensor(path, null, shape.leadingIntegers(), values));
  }

  /** Up to Burn 0.13 a tensor has no dtype tag, and 16-bit floats are written as bit patterns. */
  private String inferLegacyTag(NumberList values) {
    String floatTag = metadata.getOrDefault("float", "");
    if (values.tokenTypes().contains(Token.BOOL)) {
      return "Bool";
    }
    boolean are16BitFloats = floatTag.endsWith("F16") && (values.bitwiseOr() & ~LOW_16_BITS) == 0;
    return values.count() == 0 || !values.areIntegers() || are16BitFloats
        ? floatTag
        : metadata.getOrDefault("int", "");
  }
}
