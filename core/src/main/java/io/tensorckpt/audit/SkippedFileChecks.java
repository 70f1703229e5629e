package io.tensorckpt.audit;

import io.tensorckpt.checkpoint.ArchiveOpener;
import io.tensorckpt.checkpoint.FileScanResult;
import io.tensorckpt.checkpoint.OrphanedConfigs;
import io.tensorckpt.finding.Finding;
import io.tensorckpt.finding.FindingKind;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.util.Formatting;
import java.util.Objects;

/** Reports the files that discovery skipped, although they may hold weights. */
final class SkippedFileChecks {
  private SkippedFileChecks() {}

  static Finding check(FileScanResult file) {
    if (OrphanedConfigs.FORMAT.equals(file.format())) {
      return new Finding(
          file.file().path(),
          null,
          null,
          FindingKind.NOT_AUDITED,
          "config.json names an architecture, but its directory has no weights");
    }
    FileReadException error = file.error();
    if (error != null && file.status() == FileScanResult.Status.ERROR) {
      return new Finding(
          file.file().path(),
          null,
          null,
          FindingKind.UNREADABLE,
          String.valueOf(error.getMessage()));
    } else if (error != null && ArchiveOpener.FORMAT.equals(file.format())) {
      return new Finding(
          file.file().path(),
          null,
          null,
          FindingKind.NOT_AUDITED,
          String.valueOf(error.getMessage()));
    }
    boolean isCopy = file.status() == FileScanResult.Status.COPY;
    String detail =
        Formatting.format(
            isCopy
                ? "%s (%s) is another format's copy of a model that was checked"
                : "%s (%s) may hold weights, and cannot be read",
            file.file().name(),
            Objects.requireNonNullElse(file.format(), "unknown format"));
    return new Finding(
        file.file().path(),
        null,
        null,
        isCopy ? FindingKind.UNCHECKED_COPY : FindingKind.NOT_AUDITED,
        detail);
  }
}
