package io.tensorckpt.option;

import io.tensorckpt.codec.Overflow;
import io.tensorckpt.io.StoredFile;
import io.tensorckpt.transform.InputPaths;
import io.tensorckpt.transform.Renaming;
import io.tensorckpt.transform.Select;
import io.tensorckpt.transform.Transform;
import io.tensorckpt.transform.Transforms;
import io.tensorckpt.transform.Transpose;
import io.tensorckpt.transform.cast.Cast;
import io.tensorckpt.transform.merge.Adapter;
import io.tensorckpt.transform.merge.Sum;
import io.tensorckpt.transform.quant.Dequantize;
import java.io.Serializable;
import java.time.LocalDateTime;
import java.time.ZoneId;
import java.time.ZonedDateTime;
import java.time.temporal.TemporalAccessor;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.function.Predicate;
import org.apache.hadoop.fs.GlobPattern;
import org.jspecify.annotations.Nullable;

/** One side of a query: the paths to load, and their transforms. Times are epoch milliseconds. */
public record InputOptions(
    List<String> paths,
    Transforms transforms,
    @Nullable String nameGlob,
    long modifiedAfter,
    long modifiedBefore)
    implements Serializable {
  static InputOptions parse(
      List<String> paths,
      Options options,
      boolean isForAnalysis,
      boolean decodesByDefault,
      Defaults defaults) {
    return new InputOptions(
        paths,
        createTransforms(new InputPaths(paths), options, isForAnalysis, decodesByDefault),
        options.find(Option.PATH_GLOB_FILTER).orElse(null),
        options
            .find(Option.MODIFIED_AFTER)
            .map(time -> toEpochMillis(time, options, defaults))
            .orElse(Long.MIN_VALUE),
        options
            .find(Option.MODIFIED_BEFORE)
            .map(time -> toEpochMillis(time, options, defaults))
            .orElse(Long.MAX_VALUE));
  }

  private static Transforms createTransforms(
      InputPaths inputs, Options options, boolean isForAnalysis, boolean decodesByDefault) {
    Select select =
        new Select(
            options.find(Option.INCLUDE).orElse(null), options.find(Option.EXCLUDE).orElse(null));
    Select castable = new Select(null, options.find(Option.CAST_EXCLUDE).orElse(null));
    Overflow overflow = options.find(Option.OVERFLOW).orElse(Overflow.ALLOW);
    Optional<Cast> cast =
        options.find(Option.CAST).map(dtype -> new Cast(dtype, castable, overflow));
    Optional<Boolean> dequantize = options.find(Option.DEQUANTIZE);
    Optional<Double> strength = options.find(Option.ADAPTER_SCALE).map(numbers -> numbers[0]);
    Optional<Adapter> adapter =
        options.find(Option.ADAPTER).map(path -> new Adapter(inputs, path, strength.orElse(1.0)));
    if (strength.isPresent() && adapter.isEmpty()) {
      throw new IllegalArgumentException("option adapterScale needs the option adapter");
    }
    List<String> addends = options.find(Option.PLUS).orElse(List.of());
    double[] weights = options.find(Option.WEIGHTS).orElse(new double[0]);
    boolean isSum = !addends.isEmpty() || weights.length > 0;

    List<Transform> steps = new ArrayList<>();
    boolean restoresNames = options.get(Option.NAMES).equals("hf");
    if (restoresNames) {
      steps.add(Renaming.ORIGINAL_NAMES);
    }
    if (dequantize.orElse(decodesByDefault || adapter.isPresent() || isSum)) {
      steps.add(new Dequantize(isForAnalysis && adapter.isEmpty() && !isSum));
    } else {
      cast.ifPresent(it -> steps.add(it.createDequantizeStep(select, dequantize.isEmpty())));
    }
    adapter.ifPresent(steps::add);
    if (isSum) {
      steps.add(new Sum(inputs, addends, weights, restoresNames));
    }
    steps.add(select);
    options.find(Option.REMAP).ifPresent(steps::add);
    if (options.get(Option.RENUMBER)) {
      steps.add(Renaming.RENUMBER);
    }
    options.find(Option.TRANSPOSE).map(Transpose::new).ifPresent(steps::add);
    cast.ifPresent(steps::add);
    return new Transforms(steps);
  }

  public InputOptions withTimeRange(long newModifiedAfter, long newModifiedBefore) {
    return new InputOptions(paths, transforms, nameGlob, newModifiedAfter, newModifiedBefore);
  }

  public InputOptions withoutPaths() {
    return new InputOptions(List.of(), transforms, nameGlob, modifiedAfter, modifiedBefore);
  }

  /** A task gets listed files, and so needs none of a table's thousands of paths. */
  private Object writeReplace() {
    return paths.size() > 1 ? withoutPaths() : this;
  }

  public Predicate<StoredFile> createFileFilter() {
    Predicate<StoredFile> isInTimeRange =
        file -> file.modificationTime() > modifiedAfter && file.modificationTime() < modifiedBefore;
    if (nameGlob == null) {
      return isInTimeRange;
    }
    GlobPattern glob = new GlobPattern(nameGlob);
    return isInTimeRange.and(file -> glob.matches(file.name()));
  }

  private static long toEpochMillis(TemporalAccessor time, Options options, Defaults defaults) {
    ZoneId zone =
        options
            .find(Option.TIME_ZONE)
            .or(() -> Optional.ofNullable(defaults.timeZone()).map(ValueTypes.TIME_ZONE.parser()))
            .orElseGet(ZoneId::systemDefault);
    ZonedDateTime zoned =
        time instanceof LocalDateTime local ? local.atZone(zone) : (ZonedDateTime) time;
    return zoned.toInstant().toEpochMilli();
  }
}
