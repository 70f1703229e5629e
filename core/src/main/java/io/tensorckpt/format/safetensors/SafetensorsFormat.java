package io.tensorckpt.format.safetensors;

import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.JsonToken;
import io.tensorckpt.format.FileMetadata;
import io.tensorckpt.format.FormatReader;
import io.tensorckpt.format.HeaderContext;
import io.tensorckpt.format.Json;
import io.tensorckpt.format.JsonValue;
import io.tensorckpt.format.Limits;
import io.tensorckpt.format.Placement;
import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.io.Threads;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.InvalidDataException;
import io.tensorckpt.tensor.Shape;
import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/** An 8-byte length, a JSON header of that length, then the tensors without gaps. */
public final class SafetensorsFormat extends FormatReader {

  /** The metadata key under which DCP records the offsets of a rank's shards. */
  public static final String SHARDING_KEY = "DCP_SHARDING_INFO";

  private record Entry(String name, DType dtype, Shape shape, long begin, long end) {}

  public SafetensorsFormat() {
    super("safetensors", "safetensors", "sft");
  }

  /**
   * There is no magic number. The header length is not compared with the file size, so a truncated
   * file matches.
   */
  @Override
  public boolean matchesSignature(HeaderContext context) throws IOException {
    ByteBuffer head = context.readHead();
    return head.remaining() > Long.BYTES
        && head.getLong(0) >= 2
        && head.getLong(0) >>> 32 == 0
        && context.readHeadText().substring(Long.BYTES).stripLeading().startsWith("{");
  }

  @Override
  public FileMetadata readHeader(HeaderContext context) throws IOException {
    ByteSource file = context.bytes();
    long headerBytes = context.readHead().getLong(0);
    long dataStart = Long.BYTES + headerBytes;
    if (dataStart > file.length()) {
      throw new InvalidDataException(
          "the file is truncated: it has %d bytes, and its header alone needs %d",
          file.length(), dataStart);
    }
    context.limits().checkHeaderBytes(headerBytes);
    List<Entry> entries = new ArrayList<>();
    ByteSource header = file.slice(Long.BYTES, headerBytes);
    header.collectFileRanges(0, headerBytes, context.session());
    Json.parse(
        context.openInput(header), "the header", parser -> readHeader(parser, context, entries));
    entries.sort(Comparator.comparingLong(Entry::begin).thenComparingLong(Entry::end));
    checkCoverage(entries, dataStart, file.length(), context.limits());
    for (Entry entry : entries) {
      ByteSource data = file.slice(dataStart + entry.begin, entry.end - entry.begin);
      context.output().addTensor(entry.name, entry.dtype, entry.shape, data);
    }
    return context.output().build();
  }

  /** Returns the {@code __metadata__} of each file, which is empty for a file of another format. */
  public static List<Map<String, String>> readUserMetadata(
      List<StoredFile> files, FileAccess access) {
    return access
        .threads()
        .map(Threads.MAX_CONCURRENT_REQUESTS, files, file -> readUserMetadata(file, access));
  }

  private static Map<String, String> readUserMetadata(StoredFile file, FileAccess access) {
    Map<String, String> entries = new LinkedHashMap<>();
    try (ReadSession session = new ReadSession(access)) {
      HeaderContext context = new HeaderContext(file, access, session, Limits.DEFAULT, true);
      if (new SafetensorsFormat().matchesSignature(context)) {
        ByteSource header = context.bytes().slice(Long.BYTES, context.readHead().getLong(0));
        Json.parse(
            context.openInput(header), "the header", parser -> findMetadata(parser, context));
        context
            .output()
            .build()
            .entries()
            .forEach(entry -> entries.put(entry.key(), entry.value()));
      }
    } catch (IOException | InvalidDataException e) {
      throw FileReadException.of(file.path(), e);
    }
    return entries;
  }

  private static void findMetadata(JsonParser parser, HeaderContext context) throws IOException {
    while (Json.nextField(parser)) {
      if (parser.currentName().equals(SafetensorsTypes.METADATA)) {
        readMetadata(parser, context);
        return;
      }
      parser.skipChildren();
    }
  }

  private static void readHeader(JsonParser parser, HeaderContext context, List<Entry> entries)
      throws IOException {
    while (Json.nextField(parser)) {
      String name = parser.currentName();
      if (name.equals(SafetensorsTypes.METADATA)) {
        readMetadata(parser, context);
        continue;
      }
      context.limits().checkTensorCount(entries.size() + 1L);
      try {
        entries.add(readEntry(name, parser));
      } catch (InvalidDataException e) {
        throw e.withTensorName(name);
      }
    }
    if (parser.nextToken() != null) {
      throw new InvalidDataException("the header is invalid JSON: text follows its end");
    }
  }

  private static void readMetadata(JsonParser parser, HeaderContext context) throws IOException {
    if (parser.currentToken() != JsonToken.START_OBJECT) {
      parser.skipChildren();
      return;
    }
    while (Json.nextField(parser)) {
      if (parser.currentName().equals(SHARDING_KEY) && parser.currentToken().isScalarValue()) {
        readSharding(parser.getText(), context);
      }
      if (parser.currentToken().isScalarValue() && context.areEntriesRequested()) {
        context.output().addEntry(parser.currentName(), "string", parser.getText());
      }
      parser.skipChildren();
    }
  }

  private static void readSharding(String json, HeaderContext context) throws IOException {
    JsonValue.parse(new ByteArrayInputStream(json.getBytes(StandardCharsets.UTF_8)), SHARDING_KEY)
        .fields()
        .forEach((name, shard) ->
            context
                .output()
                .setShardPlacement(
                    name,
                    new Placement.Box(
                        name, null, Shape.of(shard.get("saved_offsets").integers()))));
  }

  private static Entry readEntry(String name, JsonParser parser) throws IOException {
    Json.requireToken(parser, JsonToken.START_OBJECT, "header entry");
    DType dtype = null;
    Shape shape = null;
    long[] offsets = {};
    while (Json.nextField(parser)) {
      switch (parser.currentName()) {
        case SafetensorsTypes.DTYPE ->
            dtype = SafetensorsTypes.parseDtype(Json.readString(parser, "dtype"));
        case SafetensorsTypes.SHAPE -> shape = Shape.of(Json.readLongArray(parser, "shape"));
        case SafetensorsTypes.OFFSETS -> offsets = Json.readLongArray(parser, "data_offsets");
        default -> parser.skipChildren();
      }
    }
    if (dtype == null || shape == null || offsets.length != 2) {
      throw new InvalidDataException(
          "its header entry must have a dtype, a shape and two data_offsets");
    }
    return new Entry(name, dtype, shape, offsets[0], offsets[1]);
  }

  private static void checkCoverage(
      List<Entry> entries, long dataStart, long fileLength, Limits limits) {
    long end = 0;
    for (Entry entry : entries) {
      if (entry.begin != end || entry.end < entry.begin) {
        throw new InvalidDataException(
            "tensor '%s': its offsets [%d, %d] overlap or leave a gap; they should start at %d",
            entry.name, entry.begin, entry.end, end);
      }
      end = entry.end;
    }
    long trailingBytes = fileLength - dataStart - end;
    if (trailingBytes < 0) {
      throw new InvalidDataException(
          "the file is truncated: it has %d bytes, and its header describes %s",
          fileLength, Long.toUnsignedString(dataStart + end));
    } else if (trailingBytes > 0 && !limits.ignoreTrailingBytes()) {
      throw new InvalidDataException(
          "the file is damaged: %d surplus bytes follow the %d that its header describes, so loaders reject it. Its tensors are whole; to read or convert them, set the option ignoreTrailingBytes (--ignore-trailing-bytes)",
          trailingBytes, dataStart + end);
    }
  }
}
