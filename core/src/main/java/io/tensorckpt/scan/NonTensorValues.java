package io.tensorckpt.scan;

import io.tensorckpt.checkpoint.Checkpoint;
import io.tensorckpt.checkpoint.FileScanResult;
import io.tensorckpt.checkpoint.FormatDetector;
import io.tensorckpt.diff.Match;
import io.tensorckpt.format.Limits;
import io.tensorckpt.format.MetadataEntry;
import io.tensorckpt.io.FileAccess;
import io.tensorckpt.io.FileReadException;
import io.tensorckpt.io.ReadSession;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.source.ByteSource;
import io.tensorckpt.source.ConcatenatedSource;
import io.tensorckpt.source.InlineSource;
import io.tensorckpt.source.descriptor.TensorDescriptor;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.Function;
import java.util.function.Predicate;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * Compares what two checkpoints of one format store besides tensors, such as scalars and byte
 * strings. A value that differs is given as a string tensor of training state, so that it gets a
 * row in the diff and takes no part in the metrics of the weights.
 */
record NonTensorValues(FileAccess access, Limits limits) {
  /** The formats whose metadata entries are leaves of the saved tree, and not provenance. */
  private static final Set<String> TREE_FORMATS =
      Set.of("pytorch", "numpy", "flax", "orbax", "dcp", "burn");

  private static final Set<String> GRAPH_FORMATS = Set.of("onnx", "tensorflow", "tflite");

  /** A longer value is not read during planning, and gets a row even if it is equal. */
  private static final int MAX_PLANNING_BYTES = 4 << 20;

  private static final int MAX_ROW_COUNT = 32;

  /** Returns a match for each selected key whose values differ. */
  List<Match> matchDiffering(Checkpoint loaded, Checkpoint base, Predicate<String> isSelected) {
    String format = loaded.format();
    if (!format.equals(base.format())
        || !(TREE_FORMATS.contains(format) || GRAPH_FORMATS.contains(format))
        || loaded.isJoined()
        || base.isJoined()) {
      return List.of();
    }
    Map<String, ByteSource> values = readValues(loaded);
    Map<String, ByteSource> baseValues = readValues(base);
    // A trainer's save and a bare state dict are different trees, whose other keys do not pair.
    boolean isSameTree = collectNames(loaded).equals(collectNames(base));
    Set<String> keys = new LinkedHashSet<>(values.keySet());
    keys.addAll(baseValues.keySet());
    List<Match> matches = new ArrayList<>();
    try (ReadSession session = new ReadSession(access)) {
      for (String key : keys.stream().filter(isSelected).toList()) {
        ByteSource value = values.get(key);
        ByteSource baseValue = baseValues.get(key);
        if ((value == null || baseValue == null)
            ? isSameTree
            : mayDiffer(value, baseValue, session)) {
          matches.add(
              new Match(
                  describeValue(key, value, loaded), describeValue(key, baseValue, base), ""));
        }
      }
    } catch (IOException e) {
      throw FileReadException.of(loaded.path(), e);
    }
    return matches.size() <= MAX_ROW_COUNT ? matches : mergeOverflow(matches, loaded, base);
  }

  private Map<String, ByteSource> readValues(Checkpoint checkpoint) {
    List<StoredFile> files =
        checkpoint.inspections().stream()
            .filter(it -> checkpoint.format().equals(it.format()))
            .map(FileScanResult::file)
            .toList();
    Map<String, ByteSource> values = new LinkedHashMap<>();
    for (FileScanResult header : new FormatDetector(limits, true).scan(files, access)) {
      if (header.error() != null) {
        // The entries exceed a limit, so the file is compared as a whole.
        values.put("(file)", ByteSource.of(header.file()));
        continue;
      }
      for (MetadataEntry entry : header.metadata().entries()) {
        if (isTreeLeaf(entry, checkpoint.format())) {
          values.put(
              values.containsKey(entry.key()) ? entry.key() + "#" + values.size() : entry.key(),
              new InlineSource(entry.value().getBytes(StandardCharsets.UTF_8)));
        }
      }
      values.putAll(header.metadata().opaqueValues());
    }
    return values;
  }

  private static boolean isTreeLeaf(MetadataEntry entry, String format) {
    return TREE_FORMATS.contains(format)
        && !entry.type().equals("global")
        && !(format.equals("burn") && entry.key().startsWith("metadata."));
  }

  private static Set<String> collectNames(Checkpoint checkpoint) {
    return checkpoint.untransformedTensors().stream()
        .map(TensorDescriptor::name)
        .collect(Collectors.toSet());
  }

  private static boolean mayDiffer(ByteSource first, ByteSource second, ReadSession session)
      throws IOException {
    return first.length() != second.length()
        || first.length() > MAX_PLANNING_BYTES
        || !Arrays.equals(
            first.toArray(session, 0, (int) first.length()),
            second.toArray(session, 0, (int) second.length()));
  }

  /** Replaces the matches beyond {@code MAX_ROW_COUNT} by one, whose name gives their count. */
  private static List<Match> mergeOverflow(
      List<Match> matches, Checkpoint loaded, Checkpoint base) {
    List<Match> overflow = matches.subList(MAX_ROW_COUNT - 1, matches.size());
    String name = "(" + overflow.size() + " more values)";
    Match merged =
        new Match(
            describeValue(name, concatenateValues(overflow, Match::loaded), loaded),
            describeValue(name, concatenateValues(overflow, Match::base), base),
            "");
    return Stream.concat(matches.stream().limit(MAX_ROW_COUNT - 1), Stream.of(merged)).toList();
  }

  private static ByteSource concatenateValues(
      List<Match> matches, Function<Match, @Nullable TensorDescriptor> getSide) {
    List<ByteSource> parts = new ArrayList<>();
    for (Match match : matches) {
      TensorDescriptor side = getSide.apply(match);
      parts.add(side == null ? InlineSource.of(-1) : side.data());
    }
    return ConcatenatedSource.of(parts);
  }

  private static @Nullable TensorDescriptor describeValue(
      String key, @Nullable ByteSource value, Checkpoint checkpoint) {
    if (value == null) {
      return null;
    }
    StoredFile file = checkpoint.files().get(0);
    if (value.length() > MAX_PLANNING_BYTES) {
      return new TensorDescriptor(key, DType.UINT8, Shape.of(value.length()), value, file)
          .asTrainingState();
    }
    ByteSource lengthPrefix = InlineSource.of(value.length()).slice(0, Integer.BYTES);
    ByteSource data = ConcatenatedSource.of(List.of(lengthPrefix, value));
    return new TensorDescriptor(key, DType.STRING, Shape.of(), data, file).asTrainingState();
  }
}
