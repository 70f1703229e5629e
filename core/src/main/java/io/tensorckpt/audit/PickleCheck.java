package io.tensorckpt.audit;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.checkpoint.FileScanResult;
import io.tensorckpt.finding.Finding;
import io.tensorckpt.finding.FindingKind;
import io.tensorckpt.format.pickle.GlobalClassifier;
import io.tensorckpt.scan.SelectedFiles;
import io.tensorckpt.util.Formatting;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Set;
import java.util.TreeSet;
import java.util.function.Consumer;

/** Reports the classes and functions that loading a pickle would import. */
final class PickleCheck {
  private static final int MAX_NAME_LENGTH = 100;

  private PickleCheck() {}

  static void check(SelectedFiles selected, Consumer<Finding> findings) {
    for (Checkpoint checkpoint : selected.checkpoints()) {
      checkFiles(checkpoint.path(), checkpoint.inspections(), findings);
    }
    for (FileScanResult skipped : selected.skippedFiles()) {
      checkFiles(skipped.file().path(), List.of(skipped), findings);
    }
  }

  private static void checkFiles(
      String path, List<FileScanResult> files, Consumer<Finding> findings) {
    Set<String> otherNames = new TreeSet<>();
    for (FileScanResult file : files) {
      List<String> unsafeNames = new ArrayList<>();
      for (String name : file.metadata().pickleGlobals()) {
        (GlobalClassifier.isUnsafe(name) ? unsafeNames : otherNames).add(name);
      }
      if (!unsafeNames.isEmpty()) {
        String detail =
            "Unpickling "
                + file.file().name()
                + " can run code through "
                + formatNames(unsafeNames);
        findings.accept(new Finding(path, null, null, FindingKind.UNSAFE_PICKLE, detail));
      }
    }
    if (!otherNames.isEmpty()) {
      String detail = "Unpickling imports " + formatNames(otherNames);
      findings.accept(new Finding(path, null, null, FindingKind.PICKLED_CLASS, detail));
    }
  }

  private static String formatNames(Collection<String> names) {
    return NamePatterns.joinFirst(
        names.stream().map(name -> Formatting.abbreviateMiddle(name, MAX_NAME_LENGTH)).toList(),
        ", ");
  }
}
