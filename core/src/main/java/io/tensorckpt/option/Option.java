package io.tensorckpt.option;

import static io.tensorckpt.option.OptionType.FLAG;
import static io.tensorckpt.option.OptionType.REGEX;
import static io.tensorckpt.option.OptionType.ofChoices;
import static io.tensorckpt.option.OptionType.ofInteger;
import static io.tensorckpt.option.OptionType.ofLong;
import static io.tensorckpt.option.OptionType.ofNumbers;
import static io.tensorckpt.option.OptionType.ofSize;
import static io.tensorckpt.option.OptionType.ofText;
import static io.tensorckpt.option.OptionType.ofTolerance;

import io.tensorckpt.aggregate.Sketch;
import io.tensorckpt.analysis.Quantizer;
import io.tensorckpt.codec.Overflow;
import io.tensorckpt.diff.AlignMode;
import io.tensorckpt.finding.Severity;
import io.tensorckpt.format.Limits;
import io.tensorckpt.tensor.DType;
import io.tensorckpt.tensor.Shape;
import io.tensorckpt.tensor.Tensor;
import io.tensorckpt.transform.Remap;
import io.tensorckpt.write.WriteOptions;
import java.time.ZoneId;
import java.time.temporal.TemporalAccessor;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Set;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;

/**
 * An option, with its type, default and help text. Every option is a constant of this class, and
 * the command's flags are generated from them.
 *
 * @param defaultText the default as a user would write it; null if there is none, or if it depends
 *     on the query
 */
public record Option<T>(
    Scope scope, String key, OptionType<T> type, @Nullable String defaultText, String help) {
  /** The prefix that applies an {@link Scope#INPUT} option to a diff's base. */
  public static final String BASE_PREFIX = "base.";

  /** Which queries and commands take an option. */
  public enum Scope {
    /** What one side of a query loads, and how it is transformed. */
    INPUT,
    READ,
    /** Limits and task sizes. */
    TUNING,
    STATS,
    DIFF,
    STATS_AND_DIFF,
    RELATIVES,
    STREAM,
    /** What makes an audit fail. */
    GATE,
    WRITE,
    /** Selects the query. The command and Python have positional arguments for these. */
    QUERY
  }

  private static final List<Option<?>> ALL = new ArrayList<>();

  public static final Option<String> NAMES =
      define(
          Scope.INPUT,
          "names",
          ofChoices("hf", List.of("hf", "stored")),
          "stored",
          "hf maps a GGUF, ONNX or Megatron checkpoint to Hugging Face names and layouts");
  public static final Option<Boolean> DEQUANTIZE =
      define(
          Scope.INPUT,
          "dequantize",
          FLAG,
          null,
          "Decode quantized weights. The default in a diff and an audit");
  public static final Option<String> ADAPTER =
      define(
          Scope.INPUT,
          "adapter",
          ofText("PATH"),
          null,
          "Merge this adapter, a directory or a file, into the weights");
  public static final Option<double[]> ADAPTER_SCALE =
      define(
          Scope.INPUT,
          "adapterScale",
          ofNumbers("X", "a finite number", numbers -> numbers.length == 1),
          null,
          "Multiply the adapter's weight change by this (default: 1)");
  public static final Option<List<String>> PLUS =
      define(
          Scope.INPUT,
          "plus",
          ValueTypes.PATH_LINES,
          null,
          "Take the weighted sum with this checkpoint. Repeat it for more");
  public static final Option<double[]> WEIGHTS =
      define(
          Scope.INPUT,
          "weights",
          ofNumbers("W,...", "finite numbers, such as 1,0.5,-0.5", numbers -> true),
          null,
          "The coefficient of each checkpoint in the sum, the loaded one first (default: the mean)");
  public static final Option<Pattern> INCLUDE =
      define(
          Scope.INPUT, "include", REGEX, null, "Keep only the tensors whose name contains a match");
  public static final Option<Pattern> EXCLUDE =
      define(Scope.INPUT, "exclude", REGEX, null, "Drop the tensors whose name contains a match");
  public static final Option<Remap> REMAP =
      define(
          Scope.INPUT,
          "remap",
          OptionType.of("RULE", "lines of REGEX => REPLACEMENT", Remap::new).asRepeatable(),
          null,
          "Rename by 'REGEX => REPLACEMENT'. Repeat it for more rules");
  public static final Option<Boolean> RENUMBER =
      define(
          Scope.INPUT, "renumber", FLAG, "false", "Close gaps in list indices: fc.2 becomes fc.1");
  public static final Option<Pattern> TRANSPOSE =
      define(
          Scope.INPUT,
          "transpose",
          REGEX,
          null,
          "Swap the last two axes of the tensors whose name contains a match");
  public static final Option<DType> CAST =
      define(
          Scope.INPUT,
          "cast",
          ValueTypes.CAST_DTYPE,
          null,
          "Cast floating-point and quantized tensors to this dtype, such as bf16");
  public static final Option<Pattern> CAST_EXCLUDE =
      define(
          Scope.INPUT,
          "castExclude",
          REGEX,
          null,
          "Do not cast the tensors whose name contains a match");
  public static final Option<String> PATH_GLOB_FILTER =
      define(
          Scope.INPUT,
          "pathGlobFilter",
          ValueTypes.GLOB,
          null,
          "Only checkpoints with a file whose name matches");
  public static final Option<TemporalAccessor> MODIFIED_AFTER =
      define(
          Scope.INPUT,
          "modifiedAfter",
          ValueTypes.TIME,
          null,
          "Only checkpoints modified after a time such as 2026-01-31T12:00:00");
  public static final Option<TemporalAccessor> MODIFIED_BEFORE =
      define(
          Scope.INPUT,
          "modifiedBefore",
          ValueTypes.TIME,
          null,
          "Only checkpoints modified before this time");

  public static final Option<Overflow> OVERFLOW =
      define(
          Scope.READ,
          "overflow",
          ofChoices("RULE", List.of(Overflow.values())),
          null,
          "If a cast would give NaN or Inf: error (the default of a write), saturate or allow");
  public static final Option<OnError> ON_ERROR =
      define(
          Scope.READ,
          "onError",
          ofChoices("row|fail", List.of(OnError.FAIL, OnError.ROW)),
          null,
          "For an unreadable file or tensor: row reports it and continues, fail stops");
  public static final Option<Boolean> IGNORE_CORRUPT_FILES =
      define(
          Scope.READ,
          "ignoreCorruptFiles",
          FLAG,
          null,
          "Drop corrupt checkpoints without a message");
  public static final Option<Boolean> IGNORE_MISSING_FILES =
      define(
          Scope.READ,
          "ignoreMissingFiles",
          FLAG,
          null,
          "Skip the paths that do not exist, and the checkpoints that are deleted during the query");
  public static final Option<List<String>> PARTITION_COLUMNS =
      define(
          Scope.READ,
          "partitionColumns",
          ValueTypes.NAMES,
          null,
          "Add these columns, from directories such as team=a");
  public static final Option<Boolean> IGNORE_TRAILING_BYTES =
      define(
          Scope.READ,
          "ignoreTrailingBytes",
          FLAG,
          "false",
          "Read a safetensors file that has bytes after its last tensor");
  public static final Option<Set<String>> IGNORE_CONFIG_KEYS =
      define(
          Scope.READ,
          "ignoreConfigKeys",
          ValueTypes.KEYS,
          null,
          "Ignore these keys of configs and GGUF headers, when decoding, merging or comparing");

  public static final Option<ZoneId> TIME_ZONE =
      define(
          Scope.TUNING,
          "timeZone",
          ValueTypes.TIME_ZONE,
          null,
          "The time zone of modifiedAfter and modifiedBefore");
  public static final Option<Integer> MAX_TENSORS =
      define(
          Scope.TUNING,
          "maxTensors",
          ofInteger("N", 1, 1 << 30),
          Integer.toString(Limits.DEFAULT.maxTensors()),
          "The maximum number of tensors in one file");
  public static final Option<Integer> MAX_DEPTH =
      define(
          Scope.TUNING,
          "maxDepth",
          ofInteger("N", 1, 1024),
          Integer.toString(Limits.DEFAULT.maxDepth()),
          "The maximum nesting depth in one file");
  public static final Option<Long> MAX_EXPANSION =
      define(
          Scope.TUNING,
          "maxExpansion",
          ofLong("N", 1, Long.MAX_VALUE),
          Long.toString(Limits.DEFAULT.maxExpansion()),
          "The maximum ratio of a file's tensor bytes to its size");
  public static final Option<Long> MAX_HEADER_BYTES =
      define(
          Scope.TUNING,
          "maxHeaderBytes",
          ofSize(1, Long.MAX_VALUE),
          (Limits.DEFAULT.maxHeaderBytes() >> 20) + "m",
          "The maximum size of a header, index or pickle");
  public static final Option<Long> MAX_PARTITION_BYTES =
      define(
          Scope.TUNING,
          "maxPartitionBytes",
          ofSize(0, Long.MAX_VALUE),
          null,
          "The maximum number of bytes that one task reads");
  public static final Option<Long> CHUNK_BYTES =
      define(
          Scope.TUNING,
          "chunkBytes",
          ofSize(1, Tensor.MAX_BYTES),
          "64m",
          "The maximum size of a row of the chunks view");
  public static final Option<Integer> PARALLEL_DISCOVERY_THRESHOLD =
      define(
          Scope.TUNING,
          "parallelDiscoveryThreshold",
          ofInteger("N", 0, Integer.MAX_VALUE),
          null,
          "With more files than this, executors parse the headers");
  public static final Option<Integer> PARALLEL_PLANNING_THRESHOLD =
      define(
          Scope.QUERY,
          "parallelPlanningThreshold",
          ofInteger("N", 0, Integer.MAX_VALUE),
          null,
          "With more models or pairs than this, a DataFrame's tasks plan and audit them");

  public static final Option<Boolean> SHA256 =
      define(Scope.STATS, "sha256", FLAG, "false", "Add the SHA-256 of each tensor's bytes");
  public static final Option<double[]> QUANTILES =
      define(
          Scope.STATS,
          "quantiles",
          ofNumbers(
              "Q,...",
              "numbers from 0 to 1, such as 0.01,0.5",
              numbers -> Arrays.stream(numbers).allMatch(p -> p >= 0 && p <= 1)),
          null,
          "Add quantiles, as in 0.01,0.5");
  public static final Option<Integer> HISTOGRAM =
      define(
          Scope.STATS,
          "histogram",
          ofInteger("BINS", 0, 1 << 20),
          "0",
          "Add a histogram of the values");
  public static final Option<double[]> HISTOGRAM_RANGE =
      define(
          Scope.STATS,
          "histogramRange",
          ofNumbers(
              "LO,HI",
              "lo,hi with lo below hi",
              bounds -> bounds.length == 2 && bounds[0] < bounds[1]),
          null,
          "The histogram's range, instead of each tensor's own");
  public static final Option<Integer> SKETCH =
      define(
          Scope.STATS,
          "sketch",
          ofInteger("LENGTH", 0, Sketch.MAX_LENGTH),
          "0",
          "Add a random projection of each tensor, from which relatives estimates distances");
  public static final Option<Integer> AXIS =
      define(
          Scope.STATS_AND_DIFF,
          "axis",
          ofInteger("N", -Shape.MAX_RANK, Shape.MAX_RANK),
          null,
          "Give a row for each index of this axis: 0 for tokens or neurons, -1 for input channels");
  public static final Option<Integer> SINGULAR_VALUES =
      define(
          Scope.STATS_AND_DIFF,
          "singularValues",
          ValueTypes.SINGULAR_VALUE_COUNT,
          "0",
          "Add the K largest singular values, or all, of each tensor or of its change");
  public static final Option<Boolean> SPECTRUM =
      define(
          Scope.STATS_AND_DIFF,
          "spectrum",
          FLAG,
          "false",
          "Add the spectral norm, ranks and power-law exponent of each matrix, or of its change");
  public static final Option<List<Quantizer>> QUANTIZATION_ERROR =
      define(
          Scope.STATS,
          "quantizationError",
          ValueTypes.QUANTIZERS,
          null,
          "Add the error of quantizing with each scheme: int8, int4, fp8, nf4, mxfp4, nvfp4, q8_0 or q4_0");
  public static final Option<AlignMode> ALIGN =
      define(
          Scope.DIFF,
          "align",
          ofChoices("MODE", List.of(AlignMode.values())),
          null,
          "How to pair tensors: exact (equal names), names (also renaming rules), values (also content), or auto (the default: values if names pairs under half)");
  public static final Option<Double> RTOL =
      define(Scope.DIFF, "rtol", ofTolerance("R"), "0", "Relative tolerance, as in numpy.isclose");
  public static final Option<Double> ATOL =
      define(Scope.DIFF, "atol", ofTolerance("A"), "0", "Absolute tolerance");
  public static final Option<String> SKETCHES =
      define(
          Scope.RELATIVES,
          "sketches",
          ofText("FILE"),
          null,
          "Also compare with the models in these JSON Lines, from audit --json --sketch 256");
  public static final Option<Integer> PATIENCE =
      define(
          Scope.STREAM,
          "patience",
          ofInteger("SECONDS", 0, Integer.MAX_VALUE),
          "600",
          "The timeout after which an incomplete, unmodified checkpoint is a finding");

  public static final Option<Integer> MAX_FILES_PER_TRIGGER =
      define(
          Scope.STREAM,
          "maxFilesPerTrigger",
          ofInteger("N", 1, Integer.MAX_VALUE),
          null,
          "The maximum number of weight files in a batch. A batch has at least one whole model");
  public static final Option<Long> MAX_BYTES_PER_TRIGGER =
      define(
          Scope.STREAM,
          "maxBytesPerTrigger",
          ofSize(1, Long.MAX_VALUE),
          null,
          "The maximum size of the weight files in a batch, such as 500g");
  public static final Option<Severity> FAIL_ON =
      define(
          Scope.GATE,
          "failOn",
          ofChoices("LEVEL", List.of(Severity.values())),
          "error",
          "Exit 1 on a finding of this severity or worse: error, warning or note");
  public static final Option<Boolean> ALLOW_INCOMPLETE =
      define(
          Scope.GATE,
          "allowIncomplete",
          FLAG,
          "false",
          "Exit 0 even if some weights could not be checked");
  public static final Option<Boolean> VERIFY =
      define(
          Scope.GATE,
          "verify",
          FLAG,
          "true",
          "Verify the digests that are stored with a model, as an audit does by default");
  public static final Option<String> PUBLIC_KEY =
      define(
          Scope.GATE,
          "publicKey",
          ofText("FILE"),
          null,
          "Require an OpenSSF model signature by this PEM key");

  public static final Option<WriteOptions.Format> FORMAT =
      define(
          Scope.WRITE,
          "format",
          ofChoices("FORMAT", List.of(WriteOptions.Format.values())),
          "safetensors",
          "safetensors or paddle");
  public static final Option<Long> MAX_SHARD_BYTES =
      define(
          Scope.WRITE,
          "maxShardBytes",
          ofSize(1, Long.MAX_VALUE),
          (WriteOptions.DEFAULT_MAX_SHARD_BYTES >> 30) + "g",
          "The maximum size of an output file, such as 500m");
  public static final Option<String> FILE_NAME =
      define(
          Scope.WRITE,
          "fileName",
          ofText("STEM"),
          null,
          "Name the files STEM.safetensors and so on");
  public static final Option<String> COPY_FROM =
      define(
          Scope.WRITE,
          "copyFrom",
          ofText("DIRECTORY"),
          null,
          "Copy config and tokenizer files from here, not from the source");
  public static final Option<Boolean> COPY_LINKS =
      define(
          Scope.WRITE,
          "copyLinks",
          FLAG,
          "false",
          "Copy config and tokenizer files even if they are links that lead out of the model's directory");

  public static final Option<String> PATH =
      define(Scope.QUERY, "path", ofText("PATH"), null, "The path to load or save");
  public static final Option<List<String>> PATHS =
      define(Scope.QUERY, "paths", ValueTypes.PATH_ARRAY, null, "Several paths to load");
  public static final Option<List<String>> PAIR_BASES =
      define(
          Scope.QUERY,
          "pairBases",
          ValueTypes.PATH_ARRAY,
          null,
          "The base of each of paths, from the rows of pairsTable");
  public static final Option<String> PATHS_TABLE =
      define(
          Scope.QUERY, "pathsTable", ofText("TABLE"), null, "Load the column path of this table");
  public static final Option<String> PAIRS_TABLE =
      define(
          Scope.QUERY,
          "pairsTable",
          ofText("TABLE"),
          null,
          "Compare the columns base and path of this table");
  public static final Option<String> VIEW =
      define(Scope.QUERY, "view", ofText("VIEW"), "tensors", "The view");
  public static final Option<String> BASE =
      define(Scope.QUERY, "base", ofText("PATH"), null, "The base of a diff");
  public static final Option<Boolean> CONSECUTIVE =
      define(
          Scope.QUERY,
          "consecutive",
          FLAG,
          "false",
          "Compare each step of a run with the previous one");
  public static final Option<Integer> TOP =
      define(
          Scope.QUERY,
          "top",
          ofInteger("N", 1, 1000),
          "3",
          "The number of relatives of each model");

  private static <T> Option<T> define(
      Scope scope, String key, OptionType<T> type, @Nullable String defaultText, String help) {
    Option<T> option = new Option<>(scope, key, type, defaultText, help);
    ALL.add(option);
    return option;
  }

  /** Returns every option, in the order of declaration. */
  public static List<Option<?>> getAll() {
    return Collections.unmodifiableList(ALL);
  }
}
