package io.tensorckpt.format.pytorch;

import java.util.Optional;
import java.util.OptionalInt;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** The names under which Meta, FSDP and verl call {@code torch.save} once for each rank. */
public final class RankFileNames {
  public static final String CONSOLIDATED_GLOB = "consolidated.*.pth";

  /** The config beside Meta's {@code consolidated.NN.pth}. */
  public static final String CONSOLIDATED_CONFIG = "params.json";

  private static final Pattern CONSOLIDATED = Pattern.compile("consolidated\\.\\d+\\.pth");
  private static final Pattern STATE_DICT =
      Pattern.compile("([\\w.-]*?)(?:world_size_\\d+_)?rank[_-]?\\d+(\\.pt|\\.pth|\\.bin)");
  private static final Pattern WORLD_SIZE = Pattern.compile("world_size_(\\d{1,9})_");

  private RankFileNames() {}

  public static boolean isConsolidated(String fileName) {
    return CONSOLIDATED.matcher(fileName).matches();
  }

  /** Returns the glob for all ranks' state dicts, if {@code fileName} is one rank's. */
  public static Optional<String> findStateDictGlob(String fileName) {
    Matcher name = STATE_DICT.matcher(fileName);
    return fileName.contains("rank") && name.matches()
        ? Optional.of(name.group(1) + "*rank*" + name.group(2))
        : Optional.empty();
  }

  public static OptionalInt parseWorldSize(String fileName) {
    Matcher size = WORLD_SIZE.matcher(fileName);
    return size.find() ? OptionalInt.of(Integer.parseInt(size.group(1))) : OptionalInt.empty();
  }
}
