package io.tensorckpt.format.index;

import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.JsonToken;
import io.tensorckpt.format.FileMetadata;
import io.tensorckpt.format.FormatReader;
import io.tensorckpt.format.HeaderContext;
import io.tensorckpt.format.Json;
import io.tensorckpt.format.JsonValue;
import io.tensorckpt.format.UncommittedFile;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.TreeMap;
import java.util.regex.Pattern;

/** Hugging Face's {@code *.index.json}, which maps each tensor to its shard. */
public final class ShardIndexFormat extends FormatReader {
  public static final String FORMAT = "index";

  static final String WEIGHT_MAP = "weight_map";
  static final String METADATA = "metadata";

  /** Only version 0.1 wrote this key: the files that an unfinished write had yet to delete. */
  private static final String REPLACES = "tensorckpt_replaces";

  /** A variant goes before the last extension: {@code model.safetensors.index.fp16.json}. */
  private static final Pattern NAME =
      Pattern.compile(
          "(?is).+\\.((safetensors|bin|pt|pth|pdparams|h5|msgpack)\\.index(\\.[^.]+)?|weights)\\.json");

  private static final Pattern CONTENT =
      Pattern.compile(Json.OBJECT_START_REGEX + "(?s).*\"" + WEIGHT_MAP + "\"\\s*:\\s*\\{.*");

  public ShardIndexFormat() {
    super(FORMAT);
  }

  @Override
  public boolean mayReferenceOtherFiles(String fileName) {
    return NAME.matcher(fileName).matches();
  }

  @Override
  public boolean matchesSignature(HeaderContext context) throws IOException {
    String name = context.file().name();
    return (mayReferenceOtherFiles(name) && !name.endsWith(".weights.json"))
        || CONTENT.matcher(context.readHeadText()).matches();
  }

  @Override
  public FileMetadata readHeader(HeaderContext context) throws IOException {
    for (Map.Entry<String, List<String>> shard : readShardMap(context, context.file()).entrySet()) {
      Optional<StoredFile> file = context.siblings().find(shard.getKey());
      if (file.isPresent()) {
        // In Keras and Flax, the tensor names in the index differ from those in the shards.
        context
            .output()
            .addPart(
                file.get(),
                shard.getKey().matches("(?s).*\\.(h5|msgpack)") ? null : shard.getValue());
      } else {
        context.output().addMissingFile(shard.getKey());
      }
    }
    return context.output().build();
  }

  /** Returns the tensor names of each shard, by the shard's file name. */
  static Map<String, List<String>> readShardMap(HeaderContext context, StoredFile index)
      throws IOException {
    context.limits().checkHeaderBytes(index.length());
    context.session().prefetch(index.toRange());
    Map<String, List<String>> shards = new TreeMap<>();
    Json.parse(
        context.openInput(ByteSource.of(index)), "the index", p -> readIndex(p, context, shards));
    return shards;
  }

  private static void readIndex(
      JsonParser parser, HeaderContext context, Map<String, List<String>> shards)
      throws IOException {
    Json.requireToken(parser, JsonToken.START_OBJECT, "index");
    boolean hasWeightMap = false;
    while (Json.nextField(parser)) {
      if (parser.currentName().equals(WEIGHT_MAP)) {
        Json.requireToken(parser, JsonToken.START_OBJECT, WEIGHT_MAP);
        hasWeightMap = true;
        for (long count = 1; Json.nextField(parser); count++) {
          context.limits().checkTensorCount(count);
          String tensor = parser.currentName();
          // Keras may list several files for a layer.
          List<String> files =
              parser.isExpectedStartArrayToken()
                  ? JsonValue.read(parser).items().stream().map(JsonValue::text).toList()
                  : List.of(Json.readString(parser, "shard name"));
          files.forEach(
              file -> shards.computeIfAbsent(file, shard -> new ArrayList<>()).add(tensor));
        }
      } else if (parser.currentName().equals(METADATA) && parser.isExpectedStartObjectToken()) {
        readMetadata(parser, context);
      } else if (parser.currentName().equals(REPLACES) && parser.isExpectedStartObjectToken()) {
        while (Json.nextField(parser)) {
          context
              .output()
              .addUncommittedFile(
                  new UncommittedFile(parser.currentName(), Json.readString(parser, REPLACES)));
        }
      } else {
        parser.skipChildren();
      }
    }
    if (!hasWeightMap) {
      throw new InvalidDataException("invalid index: it has no %s", WEIGHT_MAP);
    }
  }

  private static void readMetadata(JsonParser parser, HeaderContext context) throws IOException {
    while (Json.nextField(parser)) {
      JsonToken token = parser.currentToken();
      if (token.isScalarValue()) {
        String type = token == JsonToken.VALUE_NUMBER_INT ? "int" : "string";
        context.output().addEntry(parser.currentName(), type, parser.getText());
      }
      parser.skipChildren();
    }
  }
}
