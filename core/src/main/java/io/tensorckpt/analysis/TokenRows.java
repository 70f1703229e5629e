package io.tensorckpt.analysis;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.checkpoint.Embeddings;
import io.tensorckpt.format.tokenizer.TokenizerFile;
import io.tensorckpt.format.tokenizer.Vocabulary;
import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.io.Threads;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.util.Formatting;
import java.io.IOException;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;

/**
 * The tokens that index the rows of a matrix. The tokenizer is read on first use, once in a task.
 */
public final class TokenRows {
  /** A matrix within a layer, or an embedding of something other than tokens. */
  private static final Pattern OTHER_MATRIX =
      Pattern.compile("(?i)[./]\\d+[./]|pos|wpe|token_type");

  /** A matrix may have this many rows more than the tokenizer has tokens. */
  private static final int MAX_PADDING_ROWS = 1024;

  /** A tokenizer may have tokens that the model does not. A classifier has far fewer rows. */
  private static final double MIN_COVERAGE = 0.9;

  private static final int MAX_QUOTED_LENGTH = 40;

  private record CacheKey(String weightPath) {}

  private static final class CachedTokenizer implements ReadSession.CachedState {
    private final @Nullable TokenizerFile file;
    private boolean isRead;
    private @Nullable Vocabulary vocabulary;

    CachedTokenizer(@Nullable TokenizerFile file) {
      this.file = file;
    }

    @Nullable Vocabulary readVocabulary(FileAccess access) {
      if (file != null && !isRead) {
        isRead = true;
        try {
          vocabulary = file.readVocabulary(access);
        } catch (FileReadException e) {
          // Text is a label, so a tokenizer that cannot be parsed must not fail intact weights.
          System.getLogger("io.tensorckpt").log(System.Logger.Level.DEBUG, "no token text", e);
        }
      }
      return vocabulary;
    }
  }

  private final TensorDescriptor tensor;
  private final ReadSession session;

  /** Null until it is needed, since an audit creates an instance for every matrix. */
  private @Nullable Boolean mayHoldTokens;

  public TokenRows(TensorDescriptor tensor, ReadSession session) {
    this.tensor = tensor;
    this.session = session;
  }

  /** Returns the files that hold a matrix of tokens, and have a tokenizer beside them. */
  public static Set<StoredFile> findTokenizedFiles(
      List<Checkpoint> checkpoints, FileAccess access) {
    List<StoredFile> files =
        checkpoints.stream()
            .flatMap(it -> it.readableTensors().stream())
            .filter(it -> Embeddings.isTokenMatrix(it.name()))
            .map(TensorDescriptor::file)
            .distinct()
            .toList();
    return access
        .threads()
        .map(
            access.hasAccessedRemote() ? Threads.MAX_CONCURRENT_REQUESTS : 1,
            files,
            file -> TokenizerFile.find(file, access).map(tokenizer -> file))
        .stream()
        .flatMap(Optional::stream)
        .collect(Collectors.toSet());
  }

  /** Returns a token's text in quotes, so that its spaces show, shortened and on one line. */
  public static String quote(String text) {
    return '"'
        + Formatting.escapeControlCharacters(Formatting.abbreviateMiddle(text, MAX_QUOTED_LENGTH))
        + '"';
  }

  /** Returns the text of the token in {@code row}, or null if it is unknown. */
  public @Nullable String findText(long row) {
    if (mayHoldTokens == null) {
      mayHoldTokens =
          tensor.shape().rank() == 2
              && (Embeddings.isTokenMatrix(tensor.name())
                  || !OTHER_MATRIX.matcher(tensor.name()).find());
    }
    Vocabulary vocabulary =
        mayHoldTokens ? getTokenizer().readVocabulary(session.getAccess()) : null;
    return vocabulary != null && matchesRowCount(vocabulary.getSize())
        ? vocabulary.findText(row)
        : null;
  }

  private boolean matchesRowCount(int tokenCount) {
    long paddingCount = tensor.shape().dim(0) - tokenCount;
    return (paddingCount >= 0 && paddingCount <= Math.min(MAX_PADDING_ROWS, tokenCount / 8))
        || (tensor.shape().dim(0) >= MIN_COVERAGE * tokenCount
            && Embeddings.isTokenMatrix(tensor.name()));
  }

  private CachedTokenizer getTokenizer() {
    try {
      return session.getOrOpen(
          new CacheKey(tensor.file().path()),
          () ->
              new CachedTokenizer(
                  TokenizerFile.find(tensor.file(), session.getAccess()).orElse(null)));
    } catch (IOException e) {
      throw tensor.wrapReadFailure(e);
    }
  }
}
