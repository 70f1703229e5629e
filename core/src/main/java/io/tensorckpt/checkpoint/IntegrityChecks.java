package io.tensorckpt.checkpoint;

import io.tensorckpt.format.index.CheckpointFileNames;
import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.io.Threads;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.util.Formatting;
import java.io.IOException;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.IntStream;

/** Detects files that parse, but hold no weights: no tensors, empty tensors, trailing zeros. */
public final class IntegrityChecks {

  private static final Pattern MAY_BE_ZERO =
      Pattern.compile(
          "(?i)lora_(B|up|embedding_A)|zero|controlnet_|exp_avg|momentum|_w2"
              // These words end a segment or are in the last two, so mask_decoder.* does not match.
              + "|(bias|mask|cache|buffer)(e?s?[./]|[^./]{0,64}([./][^./]{0,64})?$)");

  private IntegrityChecks() {}

  /**
   * Returns whether {@code name} is that of a buffer, or of a parameter that is initialized to
   * zero.
   */
  public static boolean mayBeZero(String name) {
    return MAY_BE_ZERO.matcher(name).find();
  }

  /** Returns whether a file that is named or formatted as a model or adapter holds no tensors. */
  public static boolean isModelWithoutTensors(Checkpoint checkpoint) {
    return checkpoint.failure() == null
        && checkpoint.storedTensors().isEmpty()
        && (checkpoint.format().equals("safetensors")
            || CheckpointFileNames.of(checkpoint.fileName()).isKnownToLoaders());
  }

  /** Returns each checkpoint's error messages by tensor name. Reads the end of each file. */
  public static List<Map<String, String>> checkTensors(
      List<Checkpoint> checkpoints, FileAccess access) {
    List<StoredFile> files =
        checkpoints.stream()
            .flatMap(it -> it.storedTensors().stream())
            .map(TensorDescriptor::file)
            .distinct()
            .toList();
    List<Boolean> endsInZeros =
        access
            .threads()
            .map(Threads.MAX_CONCURRENT_REQUESTS, files, file -> endsInZeros(file, access));
    Set<StoredFile> zeroEndedFiles =
        IntStream.range(0, files.size())
            .filter(endsInZeros::get)
            .mapToObj(files::get)
            .collect(Collectors.toSet());
    return access
        .threads()
        .map(
            Threads.MAX_CONCURRENT_REQUESTS,
            checkpoints,
            checkpoint -> checkCheckpoint(checkpoint, zeroEndedFiles, access));
  }

  /** Also returns true on a read error, so that the full check retries and reports it. */
  private static boolean endsInZeros(StoredFile file, FileAccess access) {
    try (ReadSession session = new ReadSession(access)) {
      return TrailingZerosCheck.hasZeroSuffix(file, session);
    } catch (IOException | FileReadException e) {
      return true;
    }
  }

  private static Map<String, String> checkCheckpoint(
      Checkpoint checkpoint, Set<StoredFile> zeroEndedFiles, FileAccess access) {
    Map<String, String> problems = new HashMap<>();
    List<TensorDescriptor> tensors = checkpoint.readableTensors();
    List<TensorDescriptor> emptyTensors =
        tensors.stream()
            .filter(it -> it.numel() == 0 && it.shape().rank() == 1 && it.dtype().isFloating())
            .toList();
    for (TensorDescriptor tensor : emptyTensors) {
      boolean isWeight =
          tensor.storedName().endsWith("weight") || 2 * emptyTensors.size() > tensors.size() + 1;
      if (isWeight && RankLabels.getRankLabel(tensor.file()).isEmpty()) {
        problems.put(tensor.name(), "the weight is empty, as when ZeRO-3 saves without gathering");
      }
    }
    for (StoredFile file : checkpoint.files()) {
      if (zeroEndedFiles.contains(file)) {
        checkTrailingZeros(checkpoint, file, access, problems);
      }
    }
    return problems;
  }

  private static void checkTrailingZeros(
      Checkpoint checkpoint, StoredFile file, FileAccess access, Map<String, String> problems) {
    try (ReadSession session = new ReadSession(access)) {
      Optional<TrailingZerosCheck.ZeroRun> found =
          new TrailingZerosCheck(file, checkpoint.storedTensors(), session).findZeroRun();
      if (found.isPresent()) {
        String problem =
            Formatting.format(
                "%s has only zero bytes from offset %d to its end at %d, as after an interrupted download",
                file.path(), found.get().position(), file.length());
        findTensorToReport(checkpoint, file, found.get().tensor().name())
            .ifPresent(name -> problems.put(name, problem));
      }
    } catch (IOException | FileReadException e) {
      String problem = "the end of the file could not be checked: " + e.getMessage();
      findTensorToReport(checkpoint, file, "").ifPresent(name -> problems.put(name, problem));
    }
  }

  /**
   * Returns the name of the tensor {@code storedName}, or of another in the file if it was
   * excluded.
   */
  private static Optional<String> findTensorToReport(
      Checkpoint checkpoint, StoredFile file, String storedName) {
    // A merged tensor references only the first of its files.
    boolean isJoined = checkpoint.isJoined();
    return checkpoint.readableTensors().stream()
        .filter(tensor -> isJoined || tensor.file().equals(file))
        .max(Comparator.comparing(tensor -> tensor.storedName().equals(storedName)))
        .map(TensorDescriptor::name);
  }
}
