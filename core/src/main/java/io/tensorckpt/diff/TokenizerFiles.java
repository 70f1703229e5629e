package io.tensorckpt.diff;

import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.JsonToken;
import io.tensorckpt.format.ConfigFiles;
import io.tensorckpt.format.Json;
import io.tensorckpt.format.JsonValue;
import io.tensorckpt.format.tokenizer.TokenizerFile;
import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.ByteSourceInputStream;
import io.tensorckpt.tensor.InvalidDataException;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStream;
import java.io.InputStreamReader;
import java.io.OutputStream;
import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.TreeMap;
import java.util.stream.Collectors;
import java.util.zip.CRC32C;
import java.util.zip.CheckedInputStream;

/**
 * The files of one directory that prepare a model's input. Each hash is computed on first use, so a
 * base that many models share is read once.
 */
final class TokenizerFiles {
  private static final Set<String> VOCABULARY_NAMES =
      Set.of(
          "tokenizer.json",
          "vocab.json",
          "vocab.txt",
          "merges.txt",
          "tokenizer.model",
          "spiece.model",
          "sentencepiece.bpe.model");
  private static final Set<String> SETTINGS_NAMES =
      Set.of(
          "tokenizer_config.json",
          "added_tokens.json",
          "special_tokens_map.json",
          "chat_template.jinja",
          "chat_template.json",
          "preprocessor_config.json",
          "processor_config.json",
          "modules.json",
          "sentence_bert_config.json");

  /** The keys of the merges' and the scores' hashes, beside the tokens' ids. */
  private static final long MERGES_ID = -2;

  private static final long SCORES_ID = -3;

  private final FileAccess access;
  private final Map<String, StoredFile> filesByName = new TreeMap<>();
  private final Map<String, Long> contentHashes = new HashMap<>();
  private final Map<String, Long> vocabularyHashes = new HashMap<>();

  private interface Hasher {
    long hash(InputStream in) throws IOException;
  }

  /** Returns the instance that {@code configs} caches for {@code directory}. */
  static TokenizerFiles of(String directory, ConfigFiles configs) {
    return configs.getOrParse(
        directory, TokenizerFiles.class, () -> new TokenizerFiles(directory, configs.access()));
  }

  private TokenizerFiles(String directory, FileAccess access) {
    this.access = access;
    try {
      access.findFiles(directory, subdirectory -> false).orElse(List.of()).stream()
          .filter(it -> isVocabulary(it.name()) || SETTINGS_NAMES.contains(it.name()))
          .forEach(it -> filesByName.put(it.name(), it));
    } catch (IOException e) {
      throw FileReadException.of(directory, e);
    }
  }

  static boolean isVocabulary(String fileName) {
    return VOCABULARY_NAMES.contains(fileName);
  }

  Set<String> getNames() {
    return filesByName.keySet();
  }

  /** Returns the largest token id plus 1, or 0 if there is no readable tokenizer. */
  int countTokens() {
    return TokenizerFile.select(filesByName).map(it -> it.countTokens(access)).orElse(0);
  }

  synchronized long hashContent(String fileName) {
    return contentHashes.computeIfAbsent(
        fileName, name -> hashFile(name, TokenizerFiles::hashBytes));
  }

  /**
   * Hashes the tokens with their ids, scores and merges, which libraries keep when they rewrite the
   * file.
   */
  synchronized long hashVocabulary(String fileName) {
    Hasher hasher =
        fileName.endsWith(".json")
            ? in -> hashJson(in, fileName)
            : fileName.endsWith(".txt") ? TokenizerFiles::hashLines : TokenizerFiles::hashBytes;
    return vocabularyHashes.computeIfAbsent(fileName, name -> hashFile(name, hasher));
  }

  private long hashFile(String fileName, Hasher hasher) {
    StoredFile file = Objects.requireNonNull(filesByName.get(fileName));
    try (ReadSession session = new ReadSession(access)) {
      return hasher.hash(new ByteSourceInputStream(session, ByteSource.of(file)));
    } catch (IOException | InvalidDataException e) {
      throw FileReadException.of(file.path(), e);
    }
  }

  private static long hashBytes(InputStream in) throws IOException {
    CheckedInputStream checked = new CheckedInputStream(in, new CRC32C());
    return (checked.transferTo(OutputStream.nullOutputStream()) << 32)
        | checked.getChecksum().getValue();
  }

  /** Ignores the kind of line ending, and the version comment of {@code merges.txt}. */
  private static long hashLines(InputStream in) {
    return new BufferedReader(new InputStreamReader(in, StandardCharsets.UTF_8))
        .lines()
        .filter(line -> !line.isEmpty() && !line.startsWith("#version"))
        .mapToLong(String::hashCode)
        .reduce(0, TokenizerFiles::combineHashes);
  }

  private static long combineHashes(long first, long second) {
    return (Long.rotateLeft(first, 23) ^ second) * 0x9E3779B97F4A7C15L;
  }

  private static long hashJson(InputStream in, String fileName) throws IOException {
    Map<Long, Integer> hashesById = new TreeMap<>();
    Json.parse(
        in,
        fileName,
        parser -> {
          if (fileName.equals("vocab.json")) {
            readVocabulary(parser, hashesById);
          } else {
            readTokenizer(parser, hashesById);
          }
        });
    return hashesById.entrySet().stream()
        .mapToLong(it -> (it.getKey() << 32) + it.getValue())
        .reduce(0, TokenizerFiles::combineHashes);
  }

  /** Reads the root of {@code tokenizer.json}, or its field {@code model}. */
  private static void readTokenizer(JsonParser parser, Map<Long, Integer> hashesById)
      throws IOException {
    Json.requireToken(parser, JsonToken.START_OBJECT, "a tokenizer");
    while (Json.nextField(parser)) {
      switch (parser.currentName()) {
        case "model" -> readTokenizer(parser, hashesById);
        case "vocab" -> readVocabulary(parser, hashesById);
        case "merges" -> readMerges(parser, hashesById);
        case "added_tokens" ->
            JsonValue.read(parser)
                .items()
                .forEach(it ->
                    hashesById.put(it.get("id").integer(-1), it.get("content").text().hashCode()));
        default -> parser.skipChildren();
      }
    }
  }

  /** A merge is a pair of tokens, or in older files one string with a space between them. */
  private static void readMerges(JsonParser parser, Map<Long, Integer> hashesById)
      throws IOException {
    if (!parser.isExpectedStartArrayToken()) {
      parser.skipChildren();
      return;
    }
    while (parser.nextToken() != JsonToken.END_ARRAY) {
      JsonValue merge = JsonValue.read(parser);
      String text =
          merge.items().isEmpty()
              ? merge.text()
              : merge.items().stream().map(JsonValue::text).collect(Collectors.joining(" "));
      hashesById.merge(MERGES_ID, text.hashCode(), TokenizerFiles::appendHash);
    }
  }

  private static int appendHash(int first, int second) {
    return Long.hashCode(combineHashes(first, second));
  }

  /** A vocabulary maps tokens to ids, or lists pairs of a token and its score. */
  private static void readVocabulary(JsonParser parser, Map<Long, Integer> hashesById)
      throws IOException {
    if (parser.isExpectedStartArrayToken()) {
      for (long id = 0; parser.nextToken() != JsonToken.END_ARRAY; id++) {
        List<JsonValue> entry = JsonValue.read(parser).items();
        hashesById.put(id, entry.isEmpty() ? 0 : entry.get(0).text().hashCode());
        // Scores are float32 in SentencePiece, and writers print them with different precision.
        if (entry.size() > 1) {
          float score = (float) entry.get(1).number("a token's score");
          hashesById.merge(SCORES_ID, Float.hashCode(score), TokenizerFiles::appendHash);
        }
      }
      return;
    }
    Json.requireToken(parser, JsonToken.START_OBJECT, "a vocabulary");
    while (Json.nextField(parser)) {
      int hash = parser.currentName().hashCode();
      hashesById.put(JsonValue.read(parser).integer(-1), hash);
    }
  }
}
