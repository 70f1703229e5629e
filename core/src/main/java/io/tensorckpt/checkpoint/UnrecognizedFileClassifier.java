package io.tensorckpt.checkpoint;

import io.tensorckpt.checkpoint.FileScanResult.Status;
import io.tensorckpt.format.HeaderContext;
import io.tensorckpt.format.jax.FlaxFormat;
import io.tensorckpt.format.paddle.PaddleFiles;
import io.tensorckpt.io.StoredFile;
import java.io.IOException;
import java.util.Locale;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;

/** Classifies a file that no reader matches: a sidecar, unsupported weights, or a corrupt model. */
final class UnrecognizedFileClassifier {
  private static final Pattern OFTEN_EMPTY_FILE_NAME =
      Pattern.compile("(?s)[A-Z_]+|.*\\.(txt|log|out|err|md|json|ya?ml|py|lock|done)");

  private UnrecognizedFileClassifier() {}

  /**
   * Classifies the file by its head. A Paddle variable starts with zeros and has no extension, so a
   * truncated one must not be mistaken for a sidecar.
   */
  static FileScanResult classify(HeaderContext context) throws IOException {
    StoredFile file = context.file();
    String head = context.readHeadText();
    FileScanResult result = classify(file, describeContent(head));
    boolean mayBeTruncated =
        result.status() == Status.SKIPPED
            && head.chars().limit(Integer.BYTES).allMatch(c -> c == 0)
            && !OFTEN_EMPTY_FILE_NAME.matcher(file.name()).matches();
    if (!mayBeTruncated) {
      return result;
    }
    context.output().setMergesWithDirectory(true);
    Status status =
        PaddleFiles.isGeneratedVariableName(file.name()) ? Status.ERROR : Status.SKIPPED;
    return new FileScanResult(file, status, null, context.output().build(), result.error());
  }

  static FileScanResult classify(StoredFile file, String message) {

    boolean isImpliedByName =
        FormatReaders.isModelFileName(file.name().replaceFirst("\\.gz$", ""))
            || PaddleFiles.isProgramFileName(file.name())
            || FlaxFormat.isModelFileName(file.name())
            || file.name().endsWith(".index.json");
    Status status = isImpliedByName ? Status.ERROR : Status.SKIPPED;
    return UnsupportedFormats.detectByFileName(file)
        .orElseGet(() -> FileScanResult.withoutMetadata(file, status, null, message));
  }

  /**
   * Returns an error message if {@code head} is a Git LFS pointer or an HTML page, or else null.
   */
  static @Nullable String detectFailedDownload(String head) {
    if (head.startsWith("version https://git-lfs.github.com/spec/")) {
      return "this is a Git LFS pointer, not the weights; run 'git lfs pull'";
    }
    String text = head.replace("\u00ef\u00bb\u00bf", "").stripLeading().toLowerCase(Locale.ROOT);
    return text.startsWith("<!doctype html") || text.startsWith("<html")
        ? "this is an HTML page, not the weights; the download failed"
        : null;
  }

  private static String describeContent(String head) {
    String downloadError = detectFailedDownload(head);
    if (downloadError != null) {
      return downloadError;
    } else if (head.isEmpty()) {
      return "the file is empty (0 bytes)";
    } else if (head.chars().allMatch(c -> c == 0)) {
      return "the file starts with only zero bytes, as a truncated or incomplete download does";
    }
    return "unrecognized content: the file matches no supported format";
  }
}
