package io.tensorckpt.option;

import io.tensorckpt.analysis.Quantizer;
import io.tensorckpt.analysis.SpectrumRequest;
import io.tensorckpt.format.JsonValue;
import io.tensorckpt.kernel.SingularValues;
import io.tensorckpt.tensor.DType;
import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.time.LocalDate;
import java.time.LocalDateTime;
import java.time.ZoneId;
import java.time.ZonedDateTime;
import java.time.format.DateTimeFormatter;
import java.time.temporal.TemporalAccessor;
import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import java.util.Set;
import org.apache.hadoop.fs.GlobPattern;

/** The option types that need a parser of their own. */
final class ValueTypes {
  private static final List<DType> CAST_DTYPES =
      Arrays.stream(DType.values()).filter(dtype -> dtype.kind() == DType.Kind.FLOAT).toList();

  static final OptionType<DType> CAST_DTYPE =
      OptionType.of(
          "DTYPE",
          OptionType.describeChoices(CAST_DTYPES),
          text ->
              DType.find(text.strip().toLowerCase(Locale.ROOT))
                  .filter(CAST_DTYPES::contains)
                  .orElseThrow(IllegalArgumentException::new));
  static final OptionType<String> GLOB = OptionType.of("GLOB", "a glob", ValueTypes::checkGlob);
  static final OptionType<ZoneId> TIME_ZONE =
      OptionType.of(
          "ZONE", "a zone such as UTC or +02:00", text -> ZoneId.of(text, ZoneId.SHORT_IDS));

  /** A {@link ZonedDateTime}, or a {@link LocalDateTime} if the text has no zone. */
  static final OptionType<TemporalAccessor> TIME =
      OptionType.of("TIME", "a time such as 2027-01-31T13:00:00", ValueTypes::parseTime);

  static final OptionType<List<String>> PATH_LINES =
      OptionType.of(
              "PATH",
              "paths, one per line",
              text -> text.lines().filter(line -> !line.isBlank()).toList())
          .asRepeatable();
  static final OptionType<List<String>> PATH_ARRAY =
      OptionType.of("JSON", "a JSON array of paths", ValueTypes::parseJsonStrings);
  static final OptionType<Set<String>> KEYS =
      OptionType.of(
          "KEY,...",
          "keys between commas",
          text -> Set.copyOf(List.of(text.strip().split("\\s*,\\s*", -1))));

  static final OptionType<List<String>> NAMES =
      OptionType.of("NAME,...", "names between commas, such as team,model", ValueTypes::parseNames);

  static final OptionType<Integer> SINGULAR_VALUE_COUNT =
      OptionType.of(
          "K",
          "all, or a whole number from 0 to " + SingularValues.MAX_COUNT,
          text ->
              text.strip().equalsIgnoreCase("all")
                  ? SpectrumRequest.ALL
                  : OptionType.ofInteger("K", 0, SingularValues.MAX_COUNT).parser().apply(text));

  static final OptionType<List<Quantizer>> QUANTIZERS =
      OptionType.of(
          "SCHEME,...",
          "schemes between commas, each " + OptionType.describeChoices(List.of(Quantizer.values())),
          text ->
              Arrays.stream(text.split(",", -1))
                  .map(OptionType.ofChoices("", List.of(Quantizer.values())).parser())
                  .distinct()
                  .toList());

  private ValueTypes() {}

  private static List<String> parseNames(String text) {
    List<String> names = List.of(text.strip().split("\\s*,\\s*", -1));
    OptionType.checkArgument(names.stream().allMatch(name -> name.matches("[^_./=`][^./=`]*")));
    return names;
  }

  private static String checkGlob(String glob) {
    try {
      new GlobPattern(glob).hasWildcard();
      return glob;
    } catch (RuntimeException e) {
      throw new IllegalArgumentException(e.getMessage(), e);
    }
  }

  private static TemporalAccessor parseTime(String text) {
    String iso = text.strip().replace(' ', 'T');
    return iso.contains("T")
        ? DateTimeFormatter.ISO_DATE_TIME.parseBest(iso, ZonedDateTime::from, LocalDateTime::from)
        : LocalDate.parse(iso).atStartOfDay();
  }

  private static List<String> parseJsonStrings(String json) {
    try {
      JsonValue array =
          JsonValue.parse(
              new ByteArrayInputStream(json.getBytes(StandardCharsets.UTF_8)), "the list");
      OptionType.checkArgument(array.value() instanceof List);
      return array.items().stream().map(JsonValue::text).toList();
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }
}
