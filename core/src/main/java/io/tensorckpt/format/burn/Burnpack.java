package io.tensorckpt.format.burn;

import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.JsonProcessingException;
import com.fasterxml.jackson.core.JsonToken;
import com.fasterxml.jackson.dataformat.cbor.CBORFactory;
import io.tensorckpt.format.HeaderContext;
import io.tensorckpt.format.Json;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.ByteSourceInputStream;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;

/** A magic number, a version, a CBOR header with its length, padding, and the tensors. */
final class Burnpack {
  static final String MAGIC = "NRUB";

  private static final int VERSION = 1;
  private static final int ALIGNMENT = 256;
  private static final String UNPADDED_RELEASE = "0.19.";
  private static final CBORFactory CBOR = new CBORFactory();

  private record Entry(String name, String tag, long[] dims, long begin, long end) {}

  private final HeaderContext context;
  private final List<Entry> entries = new ArrayList<>();
  private String release = "";

  Burnpack(HeaderContext context) {
    this.context = context;
  }

  void addTensors() throws IOException {
    ByteSourceInputStream in = context.openInput(context.bytes());
    in.seek(MAGIC.length());
    int version = in.readUnsignedShort();
    if (version != VERSION) {
      throw InvalidDataException.unsupported("Burnpack version %d is unsupported", version);
    }
    ByteSource header = in.readSlice(Integer.toUnsignedLong(in.readInt()));
    context.limits().checkHeaderBytes(header.length());
    try (JsonParser parser = CBOR.createParser(context.openInput(header))) {
      parser.nextToken();
      readHeader(parser);
    } catch (JsonProcessingException e) {
      throw new InvalidDataException("the header is damaged: %s", e.getOriginalMessage());
    }
    entries.sort(Comparator.comparingLong(Entry::begin).thenComparingLong(Entry::end));
    long start = findDataStart(in.position());
    for (Entry entry : entries) {
      ByteSource data = context.bytes().slice(start + entry.begin, entry.end - entry.begin);
      BurnTypes.addTensor(context, entry.name, entry.tag, entry.dims, data);
    }
  }

  /**
   * Burn 0.19 wrote no padding under the same version number, so the file size determines the
   * offset.
   */
  private long findDataStart(long headerEnd) throws IOException {
    long end = 0;
    boolean isContiguous = true;
    boolean isAligned = true;
    for (Entry entry : entries) {
      if (entry.begin < end || entry.end < entry.begin) {
        throw new InvalidDataException(
            "tensor '%s': its data_offsets [%d, %d] are damaged: expected an ascending range from %d or later",
            entry.name, entry.begin, entry.end, end);
      }
      isContiguous &= entry.begin == end;
      isAligned &= entry.begin % ALIGNMENT == 0;
      end = entry.end;
    }
    long paddedStart = (headerEnd + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    long start = context.file().length() - end;
    if (start == paddedStart && isAligned) {
      return start;
    }
    // A padded file that is truncated by the length of its padding must not be read as unpadded.
    if (start == headerEnd
        && isContiguous
        && (!isAligned
            || end == 0
            || release.startsWith(UNPADDED_RELEASE)
            || !isZeroFilled(start, paddedStart))) {
      return start;
    }
    long expected = isAligned && !release.startsWith(UNPADDED_RELEASE) ? paddedStart : headerEnd;
    throw new InvalidDataException(
        "the file is %s: it has %d bytes, and its header describes %s",
        start < expected ? "truncated" : "damaged",
        context.file().length(),
        Long.toUnsignedString(expected + end));
  }

  private boolean isZeroFilled(long from, long to) throws IOException {
    int count = (int) (Math.min(to, context.file().length()) - from);
    return context.bytes().read(context.session(), from, count).equals(ByteBuffer.allocate(count));
  }

  private void readHeader(JsonParser parser) throws IOException {
    Json.requireToken(parser, JsonToken.START_OBJECT, "header");
    while (Json.nextField(parser)) {
      String section = parser.currentName();
      if (!parser.isExpectedStartObjectToken()) {
        parser.skipChildren();
        continue;
      }
      while (Json.nextField(parser)) {
        String key = parser.currentName();
        if (section.equals("tensors")) {
          context.limits().checkTensorCount(entries.size() + 1L);
          entries.add(readEntry(key, parser));
        } else if (parser.isExpectedStartObjectToken()) {
          readScalar(key, parser);
        } else if (parser.currentToken() == JsonToken.VALUE_STRING) {
          release = key.equals("version") ? parser.getText() : release;
          context.output().addEntry(key, "string", parser.getText());
        } else {
          parser.skipChildren();
        }
      }
    }
  }

  private void readScalar(String key, JsonParser parser) throws IOException {
    while (Json.nextField(parser)) {
      JsonToken token = parser.currentToken();
      if (token.isBoolean() || token.isNumeric()) {
        String type =
            token.isBoolean() ? "bool" : token == JsonToken.VALUE_NUMBER_INT ? "int" : "float";
        context.output().addEntry(key, type, parser.getText());
      }
      parser.skipChildren();
    }
  }

  private static Entry readEntry(String name, JsonParser parser) throws IOException {
    Json.requireToken(parser, JsonToken.START_OBJECT, "header entry");
    String tag = null;
    long[] dims = null;
    long[] offsets = {};
    while (Json.nextField(parser)) {
      switch (parser.currentName()) {
        case "dtype" -> tag = readTag(parser);
        case "shape" -> dims = Json.readLongArray(parser, "shape");
        case "data_offsets" -> offsets = Json.readLongArray(parser, "data_offsets");
        default -> parser.skipChildren();
      }
    }
    if (tag == null || dims == null || offsets.length != 2) {
      throw new InvalidDataException(
          "tensor '%s': its header entry is damaged: expected a dtype, a shape and two data_offsets",
          name);
    }
    return new Entry(name, tag, dims, offsets[0], offsets[1]);
  }

  private static String readTag(JsonParser parser) throws IOException {
    if (!parser.isExpectedStartObjectToken()) {
      return Json.readString(parser, "dtype");
    }
    String tag = "";
    while (Json.nextField(parser)) {
      tag = BurnTypes.formatVariant(parser.currentName(), parser.getText());
      parser.skipChildren();
    }
    return tag;
  }
}
