package io.tensorckpt.format.tokenizer;

import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.JsonToken;
import io.tensorckpt.format.HeaderContext;
import io.tensorckpt.format.Json;
import io.tensorckpt.format.JsonValue;
import io.tensorckpt.format.Limits;
import io.tensorckpt.format.gguf.GgufFormat;
import io.tensorckpt.format.protobuf.ProtobufCursor;
import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.PathUtils;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.ByteSourceInputStream;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.Optional;

/** The file that holds a model's vocabulary: a tokenizer, or a GGUF file's header. */
public record TokenizerFile(StoredFile file) {
  private static final String TOKENIZER_JSON = "tokenizer.json";
  private static final String VOCAB_JSON = "vocab.json";
  private static final String VOCAB_TEXT = "vocab.txt";
  private static final String ADDED_TOKENS = "added_tokens.json";
  private static final String GGUF_EXTENSION = ".gguf";

  /** In the order of preference. The last two are SentencePiece models. */
  private static final List<String> NAMES =
      List.of(TOKENIZER_JSON, VOCAB_JSON, VOCAB_TEXT, "tokenizer.model", "spiece.model");

  private static final int MAX_FILE_BYTES = 128 << 20;

  /** The protobuf field of both a SentencePiece model's pieces and a piece's text. */
  private static final int PIECE_FIELD = 1;

  /** Returns the tokenizer of the model that {@code weightFile} belongs to, if there is one. */
  public static Optional<TokenizerFile> find(StoredFile weightFile, FileAccess access) {
    if (weightFile.name().endsWith(GGUF_EXTENSION)) {
      String firstPart = weightFile.path().replaceFirst("-\\d{5}(-of-\\d{5}\\.gguf)$", "-00001$1");
      return access.findExistingFiles(List.of(firstPart)).stream()
          .findFirst()
          .map(TokenizerFile::new);
    }
    return access
        .findExistingFiles(
            NAMES.stream()
                .map(name -> PathUtils.resolve(weightFile.parentDirectory(), name))
                .toList())
        .stream()
        .min(Comparator.comparingInt(it -> NAMES.indexOf(it.name())))
        .map(TokenizerFile::new);
  }

  /** Returns the tokenizer among the files of one directory, if there is one. */
  public static Optional<TokenizerFile> select(Map<String, StoredFile> filesByName) {
    return NAMES.stream()
        .filter(filesByName::containsKey)
        .findFirst()
        .map(filesByName::get)
        .map(TokenizerFile::new);
  }

  /** Returns the largest token id plus 1, or 0 if the file cannot be parsed. */
  public int countTokens(FileAccess access) {
    try {
      return readVocabulary(access).getSize();
    } catch (FileReadException unparsable) {
      return 0;
    }
  }

  /**
   * Parses the file.
   *
   * @throws FileReadException if it is unreadable, damaged or too large
   */
  public Vocabulary readVocabulary(FileAccess access) {
    Vocabulary vocabulary = new Vocabulary();
    try (ReadSession session = new ReadSession(access)) {
      if (file.name().endsWith(GGUF_EXTENSION)) {
        GgufFormat.readTokens(
            new HeaderContext(file, access, session, Limits.DEFAULT, false),
            token -> vocabulary.addToken(vocabulary.getSize(), token));
        return vocabulary;
      }
      ByteSourceInputStream in = openFile(file, session);
      switch (file.name()) {
        case TOKENIZER_JSON ->
            Json.parse(in, TOKENIZER_JSON, parser -> readTokenizer(parser, vocabulary));
        case VOCAB_JSON -> Json.parse(in, VOCAB_JSON, parser -> readEntries(parser, vocabulary));
        case VOCAB_TEXT ->
            new BufferedReader(new InputStreamReader(in, StandardCharsets.UTF_8))
                .lines()
                .forEach(line -> vocabulary.addLiteralToken(vocabulary.getSize(), line));
        default -> readPieces(ProtobufCursor.of(in), vocabulary);
      }
      if (!file.name().equals(TOKENIZER_JSON)) {
        JsonValue.load(PathUtils.resolve(file.parentDirectory(), ADDED_TOKENS), access)
            .fields()
            .forEach((text, id) -> vocabulary.addLiteralToken(id.integer(-1), text));
      }
      return vocabulary;
    } catch (IOException | InvalidDataException | UncheckedIOException e) {
      throw FileReadException.of(file.path(), e);
    }
  }

  private static ByteSourceInputStream openFile(StoredFile file, ReadSession session) {
    if (file.length() > MAX_FILE_BYTES) {
      throw InvalidDataException.limitExceeded(
          "the tokenizer has %d bytes; the limit is %d", file.length(), MAX_FILE_BYTES);
    }
    session.prefetch(file.toRange());
    return new ByteSourceInputStream(session, ByteSource.of(file));
  }

  private static void readTokenizer(JsonParser parser, Vocabulary vocabulary) throws IOException {
    Json.requireToken(parser, JsonToken.START_OBJECT, TOKENIZER_JSON);
    JsonValue addedTokens = JsonValue.MISSING;
    while (Json.nextField(parser)) {
      if (parser.currentName().equals("added_tokens")) {
        addedTokens = JsonValue.read(parser);
      } else if (parser.currentName().equals("model") && parser.isExpectedStartObjectToken()) {
        readModel(parser, vocabulary);
      } else {
        parser.skipChildren();
      }
    }
    for (JsonValue token : addedTokens.items()) {
      vocabulary.addLiteralToken(token.get("id").integer(-1), token.get("content").text());
    }
  }

  private static void readModel(JsonParser parser, Vocabulary vocabulary) throws IOException {
    while (Json.nextField(parser)) {
      if (parser.currentName().equals("vocab")) {
        readEntries(parser, vocabulary);
      } else {
        parser.skipChildren();
      }
    }
  }

  /** Reads an object of ids by token, or a Unigram model's array of tokens and scores. */
  private static void readEntries(JsonParser parser, Vocabulary vocabulary) throws IOException {
    if (parser.isExpectedStartArrayToken()) {
      for (int id = 0; parser.nextToken() != JsonToken.END_ARRAY; id++) {
        List<JsonValue> entry = JsonValue.read(parser).items();
        vocabulary.addToken(id, entry.isEmpty() ? "" : entry.get(0).text());
      }
      return;
    }
    Json.requireToken(parser, JsonToken.START_OBJECT, "vocabulary");
    while (Json.nextField(parser)) {
      Json.requireToken(parser, JsonToken.VALUE_NUMBER_INT, "token id");
      vocabulary.addToken(parser.getLongValue(), parser.currentName());
    }
  }

  private static void readPieces(ProtobufCursor model, Vocabulary vocabulary) throws IOException {
    while (model.next()) {
      if (model.getFieldNumber() == PIECE_FIELD && model.isDelimited()) {
        String text = "";
        for (ProtobufCursor piece = model.openMessage(); piece.next(); ) {
          text =
              piece.getFieldNumber() == PIECE_FIELD && piece.isDelimited()
                  ? piece.readString()
                  : text;
        }
        vocabulary.addToken(vocabulary.getSize(), text);
      }
    }
  }
}
